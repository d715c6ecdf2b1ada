"""The compiled module, and the namespace `torch.ops.kernelyard_pointops_rpe`."""

from functools import partial

from . import _C
from ._runtime import IndexGuard, Native, Operators, usable_device

native = Native(_C)
operators = Operators("kernelyard_pointops_rpe")
guard = IndexGuard(native, "index", "index0", "index1", "rel_idx", "plan", "bounds")
backend = native.backend
check_indices = guard.check_indices
choose_device = native.choose_device
command_device = partial(usable_device, native)
