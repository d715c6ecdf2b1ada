"""L1 convolution, the layer of AdderNet, on CUDA and the CPU."""

from . import compat, reference
from ._functional import adder2d
from ._ops import backend

__all__ = ["adder2d", "backend", "compat", "reference"]
