"""The interface of gsplat 1.5.3, for CUDA and CPU tensors."""

from ._stages import (
    fully_fused_projection,
    isect_offset_encode,
    isect_tiles,
    rasterize_to_pixels,
    spherical_harmonics,
)
from .rendering import RollingShutterType, rasterization

__all__ = [
    "RollingShutterType",
    "fully_fused_projection",
    "isect_offset_encode",
    "isect_tiles",
    "rasterization",
    "rasterize_to_pixels",
    "spherical_harmonics",
]
