"""The window that every operator slides over its input, and the output that it gives."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .._runtime import require_rank

Pair = Sequence[int]  # for the height, then the width

WINDOW_SCHEMA = "int[2] stride, int[2] padding, int[2] dilation, int groups"


class Window(NamedTuple):
    """The operators' arguments of these names, in their order."""

    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int


def empty_output(
    input: Tensor, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    input_shape, weight_shape = input.shape, weight.shape
    if len(input_shape) != 4 or len(weight_shape) != 4:
        require_rank("input", input, "N", "C", "H", "W")
        require_rank("weight", weight, "M", "C/groups", "KH", "KW")
    batch, _, height, width = input_shape
    filters, _, kernel_height, kernel_width = weight_shape
    height, width = height + 2 * padding[0], width + 2 * padding[1]
    span_height = dilation[0] * (kernel_height - 1) + 1
    span_width = dilation[1] * (kernel_width - 1) + 1
    if span_height > height or span_width > width:
        raise ValueError(
            f"weight: the kernel spans {span_height, span_width},"
            f" more than the padded input's {height, width}"
        )
    rows, columns = (height - span_height) // stride[0] + 1, (width - span_width) // stride[1] + 1
    return input.new_empty(batch, filters, rows, columns)
