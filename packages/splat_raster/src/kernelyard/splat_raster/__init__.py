"""A differentiable renderer of 3D Gaussians, on CUDA and the CPU."""

from . import compat, reference
from ._files import load
from ._plugin import backend, check_indices
from ._render import render
from ._scene import Cameras, Gaussians
from ._stages import bin_tiles, project, rasterize, spherical_harmonics
from ._types import GAUSPLAT, GSPLAT, INRIA, Dialect, Projection, Raster, Rendering, TileLists

__all__ = [
    "GAUSPLAT",
    "GSPLAT",
    "INRIA",
    "Cameras",
    "Dialect",
    "Gaussians",
    "Projection",
    "Raster",
    "Rendering",
    "TileLists",
    "backend",
    "bin_tiles",
    "check_indices",
    "compat",
    "load",
    "project",
    "rasterize",
    "reference",
    "render",
    "spherical_harmonics",
]
