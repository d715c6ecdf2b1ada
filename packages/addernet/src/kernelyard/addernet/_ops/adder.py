"""The operators of an adder layer in floating point: its output, and its gradients."""

import math
from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like
from .window import WINDOW_SCHEMA, Pair, empty_output


def _empty_gradients(
    grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, of_input: bool, of_weight: bool,
) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
    return empty_like(input) if of_input else None, empty_like(weight) if of_weight else None


def _gradients(
    grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, of_input: bool, of_weight: bool,
) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
    grad_input = empty_like(input) if of_input else None
    grad_weight = empty_like(weight) if of_weight else None
    window = stride, padding, dilation, groups
    _C.backward(input, weight, window, eta, grad_output, grad_input, grad_weight)
    return grad_input, grad_weight


# One call gives both gradients, because in a small network the host's time bounds a step.
_backward = operators.define(
    f"_backward(Tensor grad_output, Tensor input, Tensor weight, {WINDOW_SCHEMA}, float? eta,"
    " bool of_input, bool of_weight) -> (Tensor?, Tensor?)",
    kernel=_gradients,
    fake=_empty_gradients,
)


def _input_gradient(
    grad_output: Tensor, input: Tensor, weight: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
) -> Tensor:  # fmt: skip
    grad_input, window = empty_like(input), (stride, padding, dilation, groups)
    _C.backward(input, weight, window, None, grad_output, grad_input, None)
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
    _C.backward(input, weight, window, eta, grad_output, None, grad_weight)
    return grad_weight


backward_weight = operators.define(
    f"_backward_weight(Tensor grad_output, Tensor input, Tensor weight, {WINDOW_SCHEMA},"
    " float? eta) -> Tensor",
    kernel=_weight_gradient,
    fake=lambda grad_output, input, weight, *_: empty_like(weight),
)


def require_eta(eta: float) -> None:
    if not 0 <= eta < math.inf:
        raise ValueError(f"eta: expected None or a finite number of at least 0, got {eta}")


def _empty_output(
    input: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None,
) -> Tensor:  # fmt: skip
    if eta is not None:
        require_eta(eta)  # now, rather than in the backward pass
    return empty_output(input, weight, stride, padding, dilation)


def _forward(
    input: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None,
) -> Tensor:  # fmt: skip
    output = _empty_output(input, weight, bias, stride, padding, dilation, groups, eta)
    _C.forward(input, weight, bias, (stride, padding, dilation, groups), output)
    return output


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, _bias, stride, padding, dilation, groups, eta = inputs
    ctx.save_for_backward(input, weight)
    ctx.options = stride, padding, dilation, groups, eta


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    input, weight = ctx.saved_tensors
    stride, padding, dilation, groups, eta = ctx.options
    of_input, of_weight, of_bias = ctx.needs_input_grad[:3]
    grad_input, grad_weight = _backward(
        grad_output, input, weight, stride, padding, dilation, groups, eta, of_input, of_weight
    )
    grad_bias = grad_output.sum((0, 2, 3)) if of_bias else None
    return grad_input, grad_weight, grad_bias, None, None, None, None, None


adder2d = operators.define(
    f"adder2d(Tensor input, Tensor weight, Tensor? bias, {WINDOW_SCHEMA}, float? eta) -> Tensor",
    kernel=_forward,
    fake=_empty_output,
    setup=_setup,
    backward=_differentiate,
)
