"""The adder layer in plain PyTorch: the definition that the kernels are tested against.

Each function takes `adder2d`'s stride, padding, dilation and groups.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ._runtime import names_wrong_types

__all__ = ["adder2d", "input_gradient", "weight_gradient"]

_Size = int | tuple[int, int]


def _pair(value: _Size) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _differences(
    input: Tensor, weight: Tensor, stride: _Size, padding: _Size, dilation: _Size, groups: int
) -> Tensor:
    """u - w for each window u of the input, as [N, groups, M / groups, fan-in, OH * OW]."""
    filters, fan_in = len(weight), math.prod(weight.shape[1:])
    windows = functional.unfold(input, weight.shape[2:], dilation, padding, stride)
    windows = windows.unflatten(1, (groups, 1, fan_in))
    return windows - weight.reshape(groups, filters // groups, fan_in, 1)


def _per_filter(grad_output: Tensor, groups: int) -> Tensor:
    """The output's gradient, shaped to broadcast over the fan-in of `_differences`."""
    return grad_output.flatten(2).unflatten(1, (groups, -1, 1))


@names_wrong_types
def adder2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """y = -sum |u - w| + bias. Autograd through it does not give the layer's gradients."""
    output = -_differences(input, weight, stride, padding, dilation, groups).abs().sum(3)
    span = _pair(dilation)[0] * (weight.shape[2] - 1) + 1
    rows = (input.shape[2] + 2 * _pair(padding)[0] - span) // _pair(stride)[0] + 1
    output = output.flatten(1, 2).unflatten(2, (rows, -1))
    return output if bias is None else output + bias[:, None, None]


@names_wrong_types
def input_gradient(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """sum g * clamp(w - x, -1, 1), over the filters and the windows that cover x."""
    slopes = (-_differences(input, weight, stride, padding, dilation, groups)).clamp(-1, 1)
    windows = (_per_filter(grad_output, groups) * slopes).sum(2).flatten(1, 2)
    return functional.fold(windows, input.shape[2:], weight.shape[2:], dilation, padding, stride)


@names_wrong_types
def weight_gradient(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
    *,
    eta: float | None = 0.2,
) -> Tensor:
    """R = sum g * (u - w), rescaled to a root mean square of `eta` unless that is None."""
    differences = _differences(input, weight, stride, padding, dilation, groups)
    raw = (_per_filter(grad_output, groups) * differences).sum((0, 4)).view(weight.shape)
    if eta is None:
        return raw
    return raw * (eta * math.sqrt(raw.numel())) / torch.sqrt(raw.square().sum()).clamp(min=1e-12)
