"""The patch kernels of FastBlend's video deflickering, on CUDA and the CPU."""

from . import reference
from ._functional import pairwise_patch_error, patch_error, remap
from ._ops import backend, check_indices

__all__ = ["backend", "check_indices", "pairwise_patch_error", "patch_error", "reference", "remap"]
