"""Deflickering and restyling video by patch matching, on CUDA and the CPU."""

from . import reference
from ._deflicker import deflicker, iter_deflicker
from ._functional import pairwise_patch_error, patch_error, remap
from ._interpolate import interpolate, iter_interpolate
from ._match import Match, match
from ._plugin import backend, check_indices
from ._settings import Settings

__all__ = [
    "Match",
    "Settings",
    "backend",
    "check_indices",
    "deflicker",
    "interpolate",
    "iter_deflicker",
    "iter_interpolate",
    "match",
    "pairwise_patch_error",
    "patch_error",
    "reference",
    "remap",
]
