"""The operators of an adder layer's gradients."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import _C
from .._plugin import operators
from .._runtime import empty_like
from .batching import joined, parted
from .distance import cdist_backward
from .window import WINDOW_SCHEMA, Pair, Window

LEAST_NORM = 1e-12  # so that a gradient of zeros stays zero
_MOST_UNFOLDED = 2**24  # values of the windows that the exact weight gradient holds at a time


def rescale_each(raw: Tensor, eta: float) -> Tensor:
    """Gives each weight gradient along the first axis a root mean square of `eta`."""
    norms = torch.linalg.vector_norm(raw, dim=(1, 2, 3, 4), keepdim=True, dtype=torch.float64)
    wanted = eta * math.sqrt(math.prod(raw.shape[1:]))
    return (raw * (wanted / norms.clamp(min=LEAST_NORM))).to(raw.dtype)


def _exact_weight_gradient(
    grad_output: Tensor, input: Tensor, weight: Tensor, window: Window, eta: float | None
) -> Tensor:
    """The gradient of the distances between the filters and the unfolded windows, negated."""
    stride, padding, dilation, groups = window
    if not (weight.numel() and grad_output.numel()):
        return weight.new_zeros(weight.shape)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    total = filters.new_zeros(filters.shape)
    images = max(1, _MOST_UNFOLDED // (groups * filters.shape[2] * grad_output[0, 0].numel()))
    for grads, part in zip(grad_output.split(images), input.split(images), strict=True):
        windows = functional.unfold(part, weight.shape[2:], dilation, padding, stride)  # type: ignore[arg-type]
        windows = windows.unflatten(1, (groups, -1)).permute(1, 0, 3, 2).flatten(1, 2)
        grads = grads.transpose(0, 1).reshape(groups, filters.shape[1], -1)
        total -= cdist_backward(grads, filters, windows)
    raw = total.view(weight.shape)
    return raw if eta is None else rescale_each(raw[None], eta)[0]


def _empty_gradients(
    input: Tensor, weight: Tensor, of_input: bool, of_weight: bool, **_: Any
) -> tuple[Tensor | None, Tensor | None]:
    return empty_like(input) if of_input else None, empty_like(weight) if of_weight else None


def _gradients(
    grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, of_input: bool, of_weight: bool, gradient: str = "surrogate",
) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
    exact = gradient == "exact"
    grad_input = empty_like(input) if of_input else None
    grad_weight = empty_like(weight) if of_weight and not exact else None
    window, signs = (stride, padding, dilation, groups), gradient != "surrogate"
    _C.backward(input, weight, window, eta, signs, grad_output, grad_input, grad_weight)
    if of_weight and exact:
        grad_weight = _exact_weight_gradient(grad_output, input, weight, Window(*window), eta)
    return grad_input, grad_weight


def _batched_gradients(
    info: Any, axes: Any, grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, of_input: bool, of_weight: bool, gradient: str = "surrogate",
) -> tuple[Any, Any]:  # fmt: skip
    """Members that share a weight are more images. Where each needs its own, they are groups."""
    members, shares_weight = info.batch_size, axes[2] is None

    def together(along: int, weight: Tensor, groups: int, of_input: bool, of_weight: bool) -> Any:
        grads = joined(grad_output, axes[0], members, along)
        images = joined(input, axes[1], members, along)
        window = stride, padding, dilation, groups
        return backward(grads, images, weight, *window, None, of_input, of_weight, gradient)

    grad_input: Any = None
    grad_weight: Any = None
    if of_weight or not shares_weight:
        weights, grouped_input = joined(weight, axes[2], members), of_input and not shares_weight
        grad_input, grad_weight = together(1, weights, members * groups, grouped_input, of_weight)
    input_axis = 0 if shares_weight else 1
    if of_input:
        if shares_weight:
            grad_input, _ = together(0, weight, groups, True, False)
        grad_input = parted(grad_input, members, input_axis)
    if of_weight:
        grad_weight = parted(grad_weight, members)
        grad_weight = grad_weight if eta is None else rescale_each(grad_weight, eta)
    return (grad_input, grad_weight), (input_axis if of_input else None, 0 if of_weight else None)


# One call gives both gradients, because in a small network the host's time bounds a step.
backward = operators.define(
    f"_backward(Tensor grad_output, Tensor input, Tensor weight, {WINDOW_SCHEMA}, float? eta,"
    ' bool of_input, bool of_weight, str gradient="surrogate") -> (Tensor?, Tensor?)',
    kernel=_gradients,
    fake=_empty_gradients,
    batching_rule=_batched_gradients,
)


def _input_gradient(
    grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
) -> Tensor:  # fmt: skip
    grad_input, window = empty_like(input), (stride, padding, dilation, groups)
    _C.backward(input, weight, window, None, False, grad_output, grad_input, None)
    return grad_input


backward_input = operators.define(
    f"_backward_input(Tensor grad_output, Tensor input, Tensor weight, {WINDOW_SCHEMA}) -> Tensor",
    kernel=_input_gradient,
    fake=lambda grad_output, input, *_: empty_like(input),
)


def _weight_gradient(
    grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None,
) -> Tensor:  # fmt: skip
    grad_weight, window = empty_like(weight), (stride, padding, dilation, groups)
    _C.backward(input, weight, window, eta, False, grad_output, None, grad_weight)
    return grad_weight


backward_weight = operators.define(
    f"_backward_weight(Tensor grad_output, Tensor input, Tensor weight, {WINDOW_SCHEMA},"
    " float? eta) -> Tensor",
    kernel=_weight_gradient,
    fake=lambda grad_output, input, weight, *_: empty_like(weight),
)
