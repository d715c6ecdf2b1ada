"""Deflickering and restyling video by patch matching, on CUDA and the CPU."""

from . import reference
from ._functional import pairwise_patch_error, patch_error, remap
from ._match import Match, match
from ._plugin import backend, check_indices
from ._runtime import allow_loading as _allow_loading
from ._settings import Settings
from ._video.deflicker import deflicker, iter_deflicker
from ._video.interpolate import interpolate, iter_interpolate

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

_allow_loading(Match, Settings)
