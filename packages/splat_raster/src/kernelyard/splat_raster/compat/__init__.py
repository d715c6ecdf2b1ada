"""Other projects' interfaces, on these kernels."""

from . import diff_gaussian_rasterization, fused_ssim, gausplat, gsplat, simple_knn
from ._install import install

__all__ = [
    "diff_gaussian_rasterization",
    "fused_ssim",
    "gausplat",
    "gsplat",
    "install",
    "simple_knn",
]
