"""The operator of an adder layer in 8 bits. It has no gradient."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from . import standard
from .batching import joined, parted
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


def _batched(info: Any, axes: Any, input: Tensor, *rest: Any) -> tuple[Tensor, int]:
    """A call has one 8-bit grid, so members with buffers of their own each get a call."""
    members, buffer_count = info.batch_size, 4
    if all(axis is None for axis in axes[1 : 1 + buffer_count]):
        return parted(quantized_adder2d(joined(input, axes[0], members), *rest), members), 0

    def arguments_of(member: int) -> list[Any]:
        pairs = zip((input, *rest), axes, strict=True)
        return [x.select(axis, member) if isinstance(axis, int) else x for x, axis in pairs]

    return torch.stack([quantized_adder2d(*arguments_of(member)) for member in range(members)]), 0


quantized_adder2d = operators.define(
    "_quantized_adder2d(Tensor input, Tensor weight, Tensor step, Tensor zero_point, Tensor offset,"
    f" {WINDOW_SCHEMA}) -> Tensor",
    kernel=_forward,
    fake=_empty_output,
    batching_rule=_batched,
    for_onnx=standard.quantized_adder2d,
)
