"""The operators in `torch.ops.kernelyard_addernet`."""

from .adder import adder2d, backward_input, backward_weight
from .quantized import quantized_adder2d

__all__ = ["adder2d", "backward_input", "backward_weight", "quantized_adder2d"]
