"""The loss that scenes are trained with, and SSIM."""

import torch
from torch import Tensor

from .._arguments import as_float32
from .._ops.loss import loss_and_gradient
from .._runtime import as_number, require_tensors


def image_loss(image: Tensor, target: Tensor, *, ssim_weight: float = 0.2) -> Tensor:
    """(1 - ssim_weight) * the mean of |image - target|, plus ssim_weight * (1 - `ssim`).

    Both are [..., H, W, D] with values in 0..1, and at least 11 pixels a side.
    """
    require_tensors(image=image, target=target)
    weight = as_number("ssim_weight", ssim_weight)
    if not 0 <= weight <= 1:
        raise ValueError(f"ssim_weight: expected a number from 0 to 1, got {weight}")
    with_gradient = image.requires_grad and torch.is_grad_enabled()
    loss, _gradient = loss_and_gradient(
        as_float32("image", image), as_float32("target", target), weight, with_gradient
    )
    return loss


def ssim(image: Tensor, target: Tensor) -> Tensor:
    """The mean structural similarity over all whole 11x11 Gaussian windows of deviation 1.5."""
    return 1 - image_loss(image, target, ssim_weight=1)
