"""The operator that finds `width` neighbours of each point of `new_xyz` among those of `xyz`.

Without a radius they are the nearest. With one they are the first, by index, that lie within it.
"""

from itertools import pairwise

import torch
from torch import Tensor

from .. import _C
from .._arguments import cloud_sizes, ends_on_host
from .._coordinates import around, cloud_centres
from .._plugin import operators
from .._runtime import require_shape

PADDING_DISTANCE = 1e5  # as in pointops2


def _empty_neighbours(
    xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor,
    width: int, radius: float | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    shape = new_xyz.shape[0], width
    return new_xyz.new_empty(shape, dtype=torch.int32), new_xyz.new_empty(
        shape, dtype=torch.float32
    )


def _in_float32(
    xyz: Tensor, new_xyz: Tensor, ends: Tensor, new_ends: Tensor
) -> tuple[Tensor, Tensor]:
    """The points and the queries. If the points are in float64, both move to their centres."""
    if xyz.dtype != torch.float64:
        return xyz, new_xyz.float()
    sizes = cloud_sizes("offset", ends, len(xyz))
    require_shape("new_offset", new_ends, len(ends))
    new_sizes = cloud_sizes("new_offset", new_ends, len(new_xyz))
    centres = cloud_centres(xyz, sizes)
    return around(centres, xyz, sizes), around(centres, new_xyz, new_sizes)


def _pad_small_clouds(indices: Tensor, squares: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces each -1 that the kernel left with the cloud's first point, as pointops2 does."""
    nearest = indices[:, :1].contiguous()
    clouds = torch.bucketize(nearest, ends.contiguous(), right=True)
    first_points = torch.nn.functional.pad(ends, (1, 0))[clouds]
    missing = indices < 0
    return (
        torch.where(missing, first_points, indices),
        torch.where(missing, PADDING_DISTANCE**2, squares),
    )


def _find_neighbours(
    xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor,
    width: int, radius: float | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    ends, new_ends = ends_on_host("offset", offset), ends_on_host("new_offset", new_offset)
    indices, squares = _empty_neighbours(xyz, new_xyz, offset, new_offset, width, radius)
    _C.search(*_in_float32(xyz, new_xyz, ends, new_ends), ends, new_ends, radius, indices, squares)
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
