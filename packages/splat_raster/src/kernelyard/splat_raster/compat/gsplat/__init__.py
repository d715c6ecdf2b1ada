"""The interface of gsplat 1.5.3, for CUDA and CPU tensors."""

from ._contributions import rasterize_to_indices_in_range
from ._geometry import proj, quat_scale_to_covar_preci, world_to_cam
from ._stages import (
    fully_fused_projection,
    isect_offset_encode,
    isect_tiles,
    rasterize_to_pixels,
    spherical_harmonics,
)
from .exporter import export_splats
from .optimizers import SelectiveAdam
from .rendering import RollingShutterType, rasterization
from .strategy import DefaultStrategy, MCMCStrategy, Strategy

__all__ = [
    "DefaultStrategy",
    "MCMCStrategy",
    "RollingShutterType",
    "SelectiveAdam",
    "Strategy",
    "export_splats",
    "fully_fused_projection",
    "isect_offset_encode",
    "isect_tiles",
    "proj",
    "quat_scale_to_covar_preci",
    "rasterization",
    "rasterize_to_indices_in_range",
    "rasterize_to_pixels",
    "spherical_harmonics",
    "world_to_cam",
]
