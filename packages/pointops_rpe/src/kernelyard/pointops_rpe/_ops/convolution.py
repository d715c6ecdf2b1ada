"""The operators of submanifold convolution.

`neighbours` and `order` are a NeighbourTable's. The weight and the bias are float32 whatever the
features are, and the kernel rounds them itself. Channel counts are multiples of `channel_step`.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like


def channel_step(features: Tensor) -> int:
    return 8 if features.is_cuda else 16  # as in csrc/convolution.h


def _empty_result(features: Tensor, weight: Tensor, **_: object) -> Tensor:
    return features.new_empty(features.shape[0], weight.shape[0])


def _convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, neighbours: Tensor, order: Tensor
) -> Tensor:
    out = _empty_result(features, weight)
    _C.convolve(features, weight, bias, neighbours, order, False, out)
    return out


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, _bias, neighbours, order = inputs
    ctx.save_for_backward(features, weight)
    ctx.table = neighbours, order  # a table never changes, so autograd need not watch it


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    (features, weight), (neighbours, order) = ctx.saved_tensors, ctx.table
    of_features, of_weight, of_bias = ctx.needs_input_grad[:3]
    grad_features, grad_weight, grad_bias = convolve_backward(
        grad_out, features, weight, neighbours, order, [of_features, of_weight or of_bias]
    )
    return (
        grad_features if of_features else None,
        grad_weight if of_weight else None,
        grad_bias if of_bias else None,
        None,
        None,
    )


convolve = operators.define(
    "_convolve(Tensor features, Tensor weight, Tensor? bias, Tensor neighbours, Tensor order)"
    " -> Tensor",
    kernel=_convolve,
    fake=_empty_result,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradients(
    features: Tensor, weight: Tensor, wanted: Sequence[bool], **_: object
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the features, and of the weight and the bias. What is not `wanted` is empty."""
    return (
        empty_like(features) if wanted[0] else features.new_empty(0),
        empty_like(weight) if wanted[1] else weight.new_empty(0),
        weight.new_empty(weight.shape[0] if wanted[1] else 0),
    )


def _convolve_backward(
    grad_out: Tensor, features: Tensor, weight: Tensor, neighbours: Tensor, order: Tensor,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    grad_features, grad_weight, grad_bias = _empty_gradients(features, weight, wanted)
    if wanted[0]:
        _C.convolve(grad_out, weight, None, neighbours, order, True, grad_features)
    if wanted[1]:
        _C.convolution_weight_gradient(
            features, grad_out, neighbours, order, grad_weight, grad_bias
        )
    return grad_features, grad_weight, grad_bias


convolve_backward = operators.define(
    "_convolve_backward(Tensor grad_out, Tensor features, Tensor weight, Tensor neighbours,"
    " Tensor order, bool[2] wanted) -> (Tensor, Tensor, Tensor)",
    kernel=_convolve_backward,
    fake=_empty_gradients,
)
