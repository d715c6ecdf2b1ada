"""The images that both operators of blending make.

Their `size` is (width, height, a tile's side), and their `dialect` the fields of a Dialect.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

IMAGES = "Tensor colors, Tensor alphas, Tensor transmittance, Tensor counts"
INCOMING = (
    "Tensor? grad_image, Tensor? grad_alphas, Tensor transmittance, Tensor counts,"
    " bool wants_absgrad"
)


def empty_images(
    like: Tensor, images: Sequence[int], size: Sequence[int], channels: int
) -> tuple[Tensor, ...]:
    pixels = (*images, size[1], size[0])
    return (
        like.new_empty(*pixels, channels),
        like.new_empty(*pixels, 1),
        like.new_empty(*pixels),
        like.new_empty(*pixels, dtype=torch.int32),
    )


def channels_of(colors: Tensor) -> int:
    if colors.dim() < 2:
        raise ValueError(f"colors: expected shape [..., N, D], got {list(colors.shape)}")
    return colors.shape[-1]


def grad_background(
    background: Tensor, grad_image: Tensor | None, transmittance: Tensor
) -> Tensor | None:
    if grad_image is None:
        return None
    return (grad_image * transmittance[..., None]).sum((-3, -2)).sum_to_size(background.shape)
