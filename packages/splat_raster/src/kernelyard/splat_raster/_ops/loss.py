"""The operators of the image loss.

The image's gradient shares most of its work with the loss, so the forward operator makes both. Its
argument `slope` asks for that gradient, and the backward operator gets it as `known`.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like


def _empty_results(image: Tensor, slope: bool, **_: object) -> tuple[Tensor, Tensor]:
    return image.new_empty(()), empty_like(image) if slope else image.new_empty(0)


def _loss(image: Tensor, target: Tensor, ssim_weight: float, slope: bool) -> tuple[Tensor, Tensor]:
    loss, gradient = _empty_results(image, slope)
    _C.image_loss(image, target, ssim_weight, loss, gradient if slope else None)
    return loss, gradient


def _scaled_gradient(
    grad: Tensor, image: Tensor, other: Tensor, known: Tensor, ssim_weight: float
) -> Tensor:
    """The gradient of `image`. If `known` is empty, the forward pass has not made it."""
    if not known.numel():
        _, known = _loss(image, other, ssim_weight, slope=True)
    return torch.mul(grad, known, out=empty_like(image))


_loss_backward = operators.define(
    "_image_loss_backward(Tensor grad, Tensor image, Tensor other, Tensor known, float ssim_weight)"
    " -> Tensor",
    kernel=_scaled_gradient,
    fake=lambda image, **_: empty_like(image),
)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    image, target, ctx.ssim_weight, _with_gradient = inputs
    _loss, gradient = output
    ctx.save_for_backward(image, target, gradient)
    ctx.mark_non_differentiable(gradient)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor, _: object) -> tuple[Tensor | None, ...]:
    image, target, known = ctx.saved_tensors
    of_image, of_target = ctx.needs_input_grad[:2]
    grad_image = grad_target = None
    if of_image:
        grad_image = _loss_backward(grad, image, target, known, ctx.ssim_weight)
    if of_target:  # the loss is symmetric
        grad_target = _loss_backward(grad, target, image, known.new_empty(0), ctx.ssim_weight)
    return grad_image, grad_target, None, None


loss_and_gradient = operators.define(
    "_image_loss(Tensor image, Tensor target, float ssim_weight, bool slope) -> (Tensor, Tensor)",
    kernel=_loss,
    fake=_empty_results,
    setup=_setup,
    backward=_differentiate,
)
