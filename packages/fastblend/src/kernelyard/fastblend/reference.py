"""The kernels in plain PyTorch: the definition that they are tested against."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ._runtime import names_wrong_types

__all__ = ["pairwise_patch_error", "patch_error", "remap", "weighted_remap"]


def _offsets(patch_size: int, device: torch.device) -> Iterator[Tensor]:
    """The (row, column) of each pixel of a patch, from its centre."""
    radius = (patch_size - 1) // 2
    steps = torch.arange(-radius, radius + 1, device=device)
    return iter(torch.cartesian_prod(steps, steps))


def _identity(nnf: Tensor) -> Tensor:
    """The field of this one's shape that matches each pixel to itself."""
    rows, columns = (torch.arange(size, device=nnf.device) for size in nnf.shape[1:3])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1).expand_as(nnf)


def _inside(points: Tensor, array: Tensor) -> Tensor:
    """[B, H, W, 1]: whether each point lies within the array's rows and columns."""
    return ((points >= 0) & (points < points.new_tensor(array.shape[1:3]))).all(-1, keepdim=True)


def _read(array: Tensor, points: Tensor) -> Tensor:
    """array[b, points[b, i, j]], and zero outside the array."""
    inside = _inside(points, array)
    rows, columns = (points * inside).unbind(-1)
    items = torch.arange(len(array), device=array.device)[:, None, None]
    return torch.where(inside, array[items, rows, columns], 0)


@names_wrong_types
def remap(source: Tensor, nnf: Tensor, *, patch_size: int, pad_size: int = 0) -> Tensor:
    """The mean of source[f[x + d] - d] over the d for which x + d and f[x + d] - d are inside."""
    x = _identity(nnf)
    total = source.new_zeros((*nnf.shape[:3], source.shape[3]))
    votes = source.new_zeros((*nnf.shape[:3], 1))
    for d in _offsets(patch_size, nnf.device):
        origin = _read(nnf, x + d) - d
        valid = _inside(x + d, nnf) & _inside(origin, nnf)
        total += torch.where(valid, _read(source, origin + pad_size), 0)
        votes += valid
    return torch.nn.functional.pad(total / votes, (0, 0, pad_size, pad_size, pad_size, pad_size))


@names_wrong_types
def weighted_remap(
    source: Tensor, nnf: Tensor, source_guide: Tensor, target_guide: Tensor, errors: Tensor, *,
    patch_size: int,
) -> Tensor:  # fmt: skip
    """The sharp vote: `remap`, with the weight 1 / (1 + patch error + pixel error)^2 for each vote.

    `errors` [B, H, W] are the patches' errors, and a pixel's error is that between the guides.
    Both are means of squared levels.
    """
    x = _identity(nnf)
    total, votes = torch.zeros_like(source), torch.zeros_like(source[..., :1])
    for d in _offsets(patch_size, nnf.device):
        origin = _read(nnf, x + d) - d
        pixel_error = (_read(source_guide, origin) - target_guide).square().mean(3, keepdim=True)
        weight = (1 + _read(errors[..., None], x + d) + pixel_error) ** -2
        weight = weight * (_inside(x + d, nnf) & _inside(origin, nnf))
        total, votes = total + weight * _read(source, origin), votes + weight
    return total / votes


@names_wrong_types
def pairwise_patch_error(
    source_a: Tensor,
    nnf_a: Tensor,
    source_b: Tensor,
    nnf_b: Tensor,
    *,
    patch_size: int,
    pad_size: int = 0,
) -> Tensor:
    """The sum over d and the channels of (a[f_a[x] + d] - b[f_b[x] + d])^2."""
    error = source_a.new_zeros(nnf_a.shape[:3])
    for d in _offsets(patch_size, nnf_a.device):
        a, b = _read(source_a, nnf_a + d + pad_size), _read(source_b, nnf_b + d + pad_size)
        error += (a - b).square().sum(-1)
    return error


@names_wrong_types
def patch_error(
    source: Tensor, nnf: Tensor, target: Tensor, *, patch_size: int, pad_size: int = 0
) -> Tensor:
    """The sum over d and the channels of (source[f[x] + d] - target[x + d])^2."""
    return pairwise_patch_error(
        source, nnf, target, _identity(nnf), patch_size=patch_size, pad_size=pad_size
    )
