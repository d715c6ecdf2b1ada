"""The interface of gsplat 1.5.3, for CUDA and CPU tensors."""

from .rendering import RollingShutterType, rasterization
from .stages import (
    fully_fused_projection,
    isect_offset_encode,
    isect_tiles,
    rasterize_to_pixels,
    spherical_harmonics,
)

__all__ = [
    "RollingShutterType",
    "fully_fused_projection",
    "isect_offset_encode",
    "isect_tiles",
    "rasterization",
    "rasterize_to_pixels",
    "spherical_harmonics",
]
