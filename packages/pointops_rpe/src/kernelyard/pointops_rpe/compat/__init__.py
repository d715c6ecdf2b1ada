"""Other projects' interfaces, on these kernels."""

from . import pointops2_cuda

__all__ = ["pointops2_cuda"]
