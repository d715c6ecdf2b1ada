"""Other projects' interfaces, on these kernels."""

from . import gausplat

__all__ = ["gausplat"]
