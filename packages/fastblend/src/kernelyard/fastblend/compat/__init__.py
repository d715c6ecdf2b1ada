"""FastBlend's functions and classes, with its arguments, its search and its averaging."""

from . import extensions, processors
from ._api import interpolate_video, smooth_video
from ._install import install
from ._kernels import pairwise_patch_error_kernel, patch_error_kernel, remapping_kernel
from ._matchers import PatchMatcher, PyramidPatchMatcher
from ._runners import (
    AccurateModeRunner,
    BalancedModeRunner,
    FastModeRunner,
    InterpolationModeRunner,
    InterpolationModeSingleFrameRunner,
)
from .extensions import FastBlendSmoother

__all__ = [
    "AccurateModeRunner",
    "BalancedModeRunner",
    "FastBlendSmoother",
    "FastModeRunner",
    "InterpolationModeRunner",
    "InterpolationModeSingleFrameRunner",
    "PatchMatcher",
    "PyramidPatchMatcher",
    "extensions",
    "install",
    "interpolate_video",
    "pairwise_patch_error_kernel",
    "patch_error_kernel",
    "processors",
    "remapping_kernel",
    "smooth_video",
]
