"""The compiled module, and the namespace `torch.ops.kernelyard_splat_raster`."""

from . import _C
from ._runtime import IndexGuard, Native, Operators

native = Native(_C)
operators = Operators("kernelyard_splat_raster")
guard = IndexGuard(native, "indices", "ranges", "counts", "capacity")
backend = native.backend
check_indices = guard.check_indices
choose_device = native.choose_device
