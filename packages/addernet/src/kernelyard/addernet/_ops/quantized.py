"""The operator of an adder layer in 8 bits. It has no gradient."""

from torch import Tensor

from .. import _C
from .._plugin import operators
from .window import WINDOW_SCHEMA, Pair, empty_output


def _empty_output(
    input: Tensor, weight: Tensor, step: Tensor, zero_point: Tensor, offset: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
) -> Tensor:  # fmt: skip
    return empty_output(input, weight, stride, padding, dilation)


def _forward(
    input: Tensor, weight: Tensor, step: Tensor, zero_point: Tensor, offset: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
) -> Tensor:  # fmt: skip
    output = empty_output(input, weight, stride, padding, dilation)
    window = stride, padding, dilation, groups
    _C.quantized_forward(input, weight, step, zero_point, offset, window, output)
    return output


quantized_adder2d = operators.define(
    "_quantized_adder2d(Tensor input, Tensor weight, Tensor step, Tensor zero_point, Tensor offset,"
    f" {WINDOW_SCHEMA}) -> Tensor",
    kernel=_forward,
    fake=_empty_output,
)
