"""Other projects' interfaces, on these kernels."""

from . import diff_gaussian_rasterization, gausplat, gsplat
from ._install import install

__all__ = ["diff_gaussian_rasterization", "gausplat", "gsplat", "install"]
