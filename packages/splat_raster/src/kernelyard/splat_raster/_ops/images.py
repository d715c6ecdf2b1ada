"""The images that both operators of blending make."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .options import Size

Images = tuple[Tensor, Tensor, Tensor, Tensor]
"""The colours and the alphas; then, for the backward pass, each pixel's final transmittance and
how far down its tile's list it went."""

IMAGES_SCHEMA = "Tensor colors, Tensor alphas, Tensor transmittance, Tensor counts"
INCOMING_SCHEMA = (
    "Tensor? grad_image, Tensor? grad_alphas, Tensor transmittance, Tensor counts,"
    " bool wants_absgrad"
)


def empty_images(like: Tensor, images: Sequence[int], size: Size, channels: int) -> Images:
    """`images` is the shape of their leading axes."""
    width, height, _tile = size
    transmittance = like.new_empty(*images, height, width)
    return (
        like.new_empty(*images, height, width, channels),
        like.new_empty(*images, height, width, 1),
        transmittance,
        torch.empty_like(transmittance, dtype=torch.int32),
    )


def channels_of(colors: Tensor) -> int:
    if colors.dim() < 2:
        raise ValueError(f"colors: expected shape [..., N, D], got {list(colors.shape)}")
    return colors.shape[-1]


def background_gradient(
    background: Tensor, grad_image: Tensor | None, transmittance: Tensor
) -> Tensor | None:
    """The background shows through each pixel by that pixel's transmittance."""
    if grad_image is None:
        return None
    return (grad_image * transmittance[..., None]).sum((-3, -2)).sum_to_size(background.shape)
