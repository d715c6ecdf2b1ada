"""Tile binning and differentiable rasterization of projected Gaussians, on CUDA and the CPU."""

from . import compat, reference
from ._functional import bin_tiles, rasterize
from ._ops import backend, check_indices
from ._types import GAUSPLAT, GSPLAT, INRIA, Dialect, Raster, TileLists

__all__ = [
    "GAUSPLAT",
    "GSPLAT",
    "INRIA",
    "Dialect",
    "Raster",
    "TileLists",
    "backend",
    "bin_tiles",
    "check_indices",
    "compat",
    "rasterize",
    "reference",
]
