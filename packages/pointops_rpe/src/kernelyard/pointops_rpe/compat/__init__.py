"""Other projects' interfaces, on these kernels."""

from . import (
    flash_attn,
    pointcept_pointops,
    pointops,
    pointops2_cuda,
    spconv,
    torch_cluster,
    torch_geometric,
    torch_points3d,
    torch_points_kernels,
    torch_scatter,
)
from ._install import install
from ._window_attention import WindowAttention

__all__ = [
    "WindowAttention",
    "flash_attn",
    "install",
    "pointcept_pointops",
    "pointops",
    "pointops2_cuda",
    "spconv",
    "torch_cluster",
    "torch_geometric",
    "torch_points3d",
    "torch_points_kernels",
    "torch_scatter",
]
