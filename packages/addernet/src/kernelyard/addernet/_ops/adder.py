"""The operator of an adder layer in floating point."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import require_choice
from . import standard
from .batching import joined, members_first, parted
from .gradients import backward, rescale_each
from .window import WINDOW_SCHEMA, Pair, empty_output


def require_eta(eta: float) -> None:
    if not 0 <= eta < math.inf:
        raise ValueError(f"eta: expected None or a finite number of at least 0, got {eta}")


def require_gradient(gradient: str) -> None:
    require_choice("gradient", gradient, "surrogate", "sign", "exact")


def _empty_output(
    input: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, gradient: str,
) -> Tensor:  # fmt: skip
    # The backward pass's options are checked now, where the caller can see the cause.
    if eta is not None:
        require_eta(eta)
    if gradient != "surrogate":
        require_gradient(gradient)
    return empty_output(input, weight, stride, padding, dilation)


def _forward(
    input: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, gradient: str = "surrogate",
) -> Tensor:  # fmt: skip
    output = _empty_output(input, weight, bias, stride, padding, dilation, groups, eta, gradient)
    _C.forward(input, weight, bias, (stride, padding, dilation, groups), output)
    return output


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, _bias, stride, padding, dilation, groups, eta, ctx.gradient = inputs
    ctx.save_for_backward(input, weight)
    ctx.options = stride, padding, dilation, groups, eta


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    input, weight = ctx.saved_tensors
    stride, padding, dilation, groups, eta = ctx.options
    of_input, of_weight, of_bias = ctx.needs_input_grad[:3]
    grad_input, grad_weight = backward(
        grad_output, input, weight, stride, padding, dilation, groups,
        eta, of_input, of_weight, ctx.gradient,
    )  # fmt: skip
    grad_bias = grad_output.sum((0, 2, 3)) if of_bias else None
    return grad_input, grad_weight, grad_bias, None, None, None, None, None, None


class _RescaledMembers(torch.autograd.Function):
    """Passes on the weights of several members, and rescales each one's gradient by itself."""

    generate_vmap_rule = True

    @staticmethod
    def forward(weights: Tensor, eta: float) -> Tensor:
        return weights.view_as(weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.eta = inputs

    @staticmethod
    def backward(ctx: Any, raw: Tensor) -> tuple[Tensor, None]:
        return rescale_each(raw, ctx.eta), None


_rescaled_members: Any = _RescaledMembers.apply


def _batched(
    info: Any, axes: Any, input: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, gradient: str = "surrogate",
) -> tuple[Tensor, int]:  # fmt: skip
    """Members that share a weight are more images. With weights of their own, they are groups."""
    members = info.batch_size
    input_axis, weight_axis, bias_axis = axes[:3]
    if weight_axis is None:
        along = 0
    else:
        weights = weight.movedim(weight_axis, 0)
        weights = weights if eta is None else _rescaled_members(weights, eta)
        along, weight, groups, eta = 1, weights.flatten(0, 1), members * groups, None
    images = joined(input, input_axis, members, along)
    shares_bias = weight_axis is None and bias_axis is None
    window = stride, padding, dilation, groups
    output = adder2d(images, weight, bias if shares_bias else None, *window, eta, gradient)
    output = parted(output, members, along).movedim(along, 0)
    if bias is not None and not shares_bias:
        output = output + members_first(bias, bias_axis, members)[:, None, :, None, None]
    return output, 0


adder2d = operators.define(
    f"adder2d(Tensor input, Tensor weight, Tensor? bias, {WINDOW_SCHEMA}, float? eta,"
    ' str gradient="surrogate") -> Tensor',
    kernel=_forward,
    fake=_empty_output,
    setup=_setup,
    backward=_differentiate,
    batching_rule=_batched,
    for_onnx=standard.adder2d,
)
