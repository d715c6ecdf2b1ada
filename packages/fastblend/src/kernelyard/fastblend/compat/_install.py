"""Registers the drop-ins under the names that FastBlend has inside diffsynth."""

import importlib
import importlib.util
import sys

from .._runtime import stand_in
from . import _api, _kernels, _matchers, _runners, extensions, processors

_FASTBLEND = "diffsynth.extensions.FastBlend"
_KERNELS = ["pairwise_patch_error_kernel", "patch_error_kernel", "remapping_kernel"]
_RUNNERS = {
    "accurate": ["AccurateModeRunner"],
    "balanced": ["BalancedModeRunner"],
    "fast": ["FastModeRunner"],
    "interpolation": ["InterpolationModeRunner", "InterpolationModeSingleFrameRunner"],
}


def install() -> None:
    """Makes `diffsynth.extensions.FastBlend` and `diffsynth.processors.FastBlend` give these.

    Call it before anything imports names from them. The rest of an installed diffsynth stays.
    """
    for parent in ("diffsynth", "diffsynth.extensions", "diffsynth.processors"):
        if importlib.util.find_spec(parent):
            importlib.import_module(parent)
        else:
            stand_in(parent, extensions, [])
    original = importlib.util.find_spec(_FASTBLEND)
    stand_in("diffsynth.processors.FastBlend", processors, processors.__all__)
    stand_in(_FASTBLEND, extensions, extensions.__all__)
    if original:  # its module `data` reads videos, and has no kernels to replace
        sys.modules[_FASTBLEND].__path__.extend(original.submodule_search_locations or [])
    stand_in(f"{_FASTBLEND}.api", _api, ["interpolate_video", "smooth_video"])
    stand_in(f"{_FASTBLEND}.cupy_kernels", _kernels, _KERNELS)
    stand_in(f"{_FASTBLEND}.patch_match", _matchers, ["PatchMatcher", "PyramidPatchMatcher"])
    stand_in(f"{_FASTBLEND}.runners", _runners, [x for names in _RUNNERS.values() for x in names])
    for module, names in _RUNNERS.items():
        stand_in(f"{_FASTBLEND}.runners.{module}", _runners, names)
