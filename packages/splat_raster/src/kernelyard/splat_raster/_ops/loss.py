"""The operators of the loss that scenes are trained with."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import native, operators
from .._runtime import empty_like


def _empty_results(image: Tensor, _: Tensor, __: float, slope: bool) -> tuple[Tensor, Tensor]:
    return image.new_empty(()), empty_like(image) if slope else image.new_empty(0)


def _run(image: Tensor, target: Tensor, ssim_weight: float, slope: bool) -> tuple[Tensor, Tensor]:
    loss, gradient = _empty_results(image, target, ssim_weight, slope)
    native.run(_C.image_loss, image, image, target, ssim_weight, loss, gradient if slope else None)
    return loss, gradient


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.ssim_weight = inputs[2]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _run_backward(grad: Tensor, image: Tensor, other: Tensor, *rest: Any) -> Tensor:
    known, ssim_weight = rest
    gradient = known if known.numel() else _run(image, other, ssim_weight, True)[1]
    return torch.mul(grad, gradient, out=empty_like(image))


_loss_backward = operators.define(
    "_image_loss_backward(Tensor grad, Tensor image, Tensor other, Tensor known, float ssim_weight)"
    " -> Tensor",
    kernel=_run_backward,
    fake=lambda grad, image, *_: empty_like(image),
)


def _backward(ctx: Any, grad: Tensor, _: object) -> tuple[Tensor | None, ...]:
    image, target, known = ctx.saved_tensors
    orders = (image, target, known), (target, image, known.new_empty(0))  # the loss is symmetric
    grads = (
        _loss_backward(grad, *order, ctx.ssim_weight) if needed else None
        for order, needed in zip(orders, ctx.needs_input_grad, strict=False)
    )
    return *grads, None, None


# The image's gradient shares most of its work with the loss, so the forward pass makes both.
loss_and_gradient = operators.define(
    "_image_loss(Tensor image, Tensor target, float ssim_weight, bool slope) -> (Tensor, Tensor)",
    kernel=_run,
    fake=_empty_results,
    setup=_setup,
    backward=_backward,
)
