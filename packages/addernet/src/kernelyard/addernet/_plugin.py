"""The compiled module, and the namespace `torch.ops.kernelyard_addernet`."""

from . import _C
from ._runtime import Native, Operators

native = Native(_C)
operators = Operators("kernelyard_addernet")
backend = native.backend
