"""The compiled module, and the namespace `torch.ops.kernelyard_fastblend`."""

from functools import partial

from . import _C
from ._runtime import IndexGuard, Native, Operators, usable_device

native = Native(_C)
operators = Operators("kernelyard_fastblend")
guard = IndexGuard(native, "nnf", "nnf_a", "nnf_b")
backend = native.backend
check_indices = guard.check_indices
choose_device = native.choose_device
command_device = partial(usable_device, native)
