"""The operators in `torch.ops.kernelyard_addernet`."""

from .adder import adder2d
from .batch_norm import normalised
from .distance import cdist
from .gradients import backward_input, backward_weight
from .quantized import quantized_adder2d

# isort: split
from .flops import ADDING_OPERATORS, FLOP_FORMULAS  # it looks the operators up, so it comes last

__all__ = [
    "ADDING_OPERATORS",
    "FLOP_FORMULAS",
    "adder2d",
    "backward_input",
    "backward_weight",
    "cdist",
    "normalised",
    "quantized_adder2d",
]
