"""The operator that finds `width` neighbours of each point of `new_xyz` among those of `xyz`.

Without a radius they are the nearest. With one they are the first, by index, that lie within it.
"""

from itertools import pairwise

import torch
from torch import Tensor

from .. import _C
from .._arguments import ends_on_host
from .._plugin import operators

_PADDING_DISTANCE = 1e5  # as in pointops2


def _empty_neighbours(
    xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor,
    width: int, radius: float | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    shape = new_xyz.shape[0], width
    return new_xyz.new_empty(shape, dtype=torch.int32), new_xyz.new_empty(shape)


def _pad_small_clouds(indices: Tensor, squares: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces each -1 that the kernel left with the cloud's first point, as pointops2 does."""
    nearest = indices[:, :1].contiguous()
    clouds = torch.bucketize(nearest, ends.contiguous(), right=True)
    first_points = torch.nn.functional.pad(ends, (1, 0))[clouds]
    missing = indices < 0
    return (
        torch.where(missing, first_points, indices),
        torch.where(missing, _PADDING_DISTANCE**2, squares),
    )


def _find_neighbours(
    xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor,
    width: int, radius: float | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    ends, new_ends = ends_on_host("offset", offset), ends_on_host("new_offset", new_offset)
    indices, squares = _empty_neighbours(xyz, new_xyz, offset, new_offset, width, radius)
    _C.search(xyz, new_xyz, ends, new_ends, radius, indices, squares)
    if radius is None and any(end - begin < width for begin, end in pairwise([0, *ends.tolist()])):
        return _pad_small_clouds(indices, squares, ends.to(xyz.device))
    return indices, squares


find_neighbours = operators.define(
    "_search(Tensor xyz, Tensor new_xyz, Tensor offset, Tensor new_offset, SymInt width,"
    " float? radius) -> (Tensor indices, Tensor squares)",
    kernel=_find_neighbours,
    fake=_empty_neighbours,
    waits=True,
)
