"""Other projects' interfaces, on these kernels."""

from . import adder_cuda

__all__ = ["adder_cuda"]
