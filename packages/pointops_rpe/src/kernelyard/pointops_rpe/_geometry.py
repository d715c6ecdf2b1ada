"""Sampling, neighbours and voxels.

A batch is its clouds one after another. `offset` [B] holds where each ends, with no leading 0.
Indices count through the whole batch, and nothing crosses from one cloud to another.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._arguments import (
    INDEX_LIMIT,
    as_indices,
    as_positive,
    require_finite,
    require_points,
)
from ._coordinates import as_coordinates
from ._ops.sample import sample
from ._ops.search import find_neighbours
from ._runtime import (
    as_int,
    as_number,
    names_wrong_types,
    require_same_device,
    require_shape,
    require_tensors,
)

PerAxis = float | Sequence[float] | Tensor

_MAX_VOXELS = 2**62  # their numbers must fit in int64


class Neighbours(NamedTuple):
    """The k neighbours of each of M points.

    Attributes:
        indices: [M, k] int32 rows of the points that were searched.
        distances: [M, k] Euclidean, not squared.
    """

    indices: Tensor
    distances: Tensor


def search(
    k: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None,
    new_offset: Tensor | None,
    radius: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns indices and squared distances, chosen and padded as in `knn`.

    With a radius, they are chosen as in `ball_query`, and both are padded with -1.
    """
    if (new_xyz is None) != (new_offset is None):
        raise ValueError("new_xyz, new_offset: expected both or neither")
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    require_tensors(offset=offset, new_offset=new_offset)
    require_same_device(xyz=xyz, new_xyz=new_xyz)
    points, queries = as_coordinates("xyz", xyz), as_coordinates("new_xyz", new_xyz)
    return find_neighbours(points, queries, offset, new_offset, as_int("k", k), radius)


def farthest_point_sample(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """Each cloud's first point, then again and again the point farthest from those chosen.

    Ties go to the lowest index. The first samples do not depend on how many are asked for, and
    asking for more than a cloud has repeats its first.

    Args:
        xyz: [N, 3].
        offset: [B] where each cloud ends.
        new_offset: [B] where each cloud's samples end.

    Returns:
        [new_offset[-1]] int32.
    """
    require_tensors(offset=offset, new_offset=new_offset)
    return sample(as_coordinates("xyz", xyz), offset, new_offset)


def knn(
    xyz: Tensor,
    offset: Tensor,
    k: int,
    *,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> Neighbours:
    """The k points of `xyz` that are nearest to each of `new_xyz`, by default to its own.

    The nearest comes first, and ties go to the lowest index. A cloud of fewer than k points is
    padded with its first, at a distance of 1e5.
    """
    indices, squares = search(k, xyz, offset, new_xyz, new_offset)
    return Neighbours(indices, squares.sqrt())


def ball_query(
    xyz: Tensor,
    offset: Tensor,
    radius: float,
    k: int,
    *,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> Neighbours:
    """The first k points, by index, that are nearer than `radius`. Places left over hold -1."""
    indices, squares = search(k, xyz, offset, new_xyz, new_offset, as_number("radius", radius))
    return Neighbours(indices, torch.where(indices < 0, -1, squares.abs().sqrt()))


def _for_each_axis(name: str, given: PerAxis, pos: Tensor) -> Tensor:
    try:
        values = torch.as_tensor(given, dtype=pos.dtype, device=pos.device)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name}: expected one number or three, got {given!r:.40}") from None
    if values.shape not in ((), (1,)):
        require_shape(name, values, 3)
    require_finite(name, values)
    return values.detach()


@names_wrong_types
def voxel_grid(
    pos: Tensor, size: PerAxis, batch: Tensor | None = None, *, start: PerAxis | None = None
) -> Tensor:
    """An int64 for each point [N, 3], equal for those of one cloud and one box of the grid.

    `size` and `start` are one number, or one for each axis. The grid starts by default at the least
    of each coordinate. `batch` [N] numbers each point's cloud. The numbers are those of PyTorch
    Geometric: x varies fastest.
    """
    require_points("pos", pos)
    require_same_device(pos=pos, batch=batch)
    require_finite("pos", pos)
    pos = pos.detach().to(torch.promote_types(pos.dtype, torch.float32))
    if isinstance(start, Tensor):  # one in float64 keeps its digits
        require_same_device(pos=pos, start=start)
        precise = torch.promote_types(pos.dtype, start.dtype)
        start = _for_each_axis("start", start, pos.new_empty(0, dtype=precise))
    elif start is not None:
        start = _for_each_axis("start", start, pos)
    if not len(pos):
        return pos.new_empty(0, dtype=torch.int64)
    from_start = pos - (pos.amin(0) if start is None else start)
    if not isinstance(size, Tensor | Sequence):
        size = as_positive("size", size)
    sides = _for_each_axis("size", size, from_start)
    if not (sides > 0).all():
        raise ValueError(f"size: expected positive numbers, got {sides.tolist()}")
    # A GPU would multiply by the reciprocal of a Python number, which moves points on a face.
    cells = from_start / sides
    if cells.min() <= -1:
        raise ValueError("start: expected a corner that no point lies before")
    if batch is not None and batch.shape != pos.shape[:1]:
        raise ValueError(f"batch: expected shape [{len(pos)}], got {list(batch.shape)}")
    clouds = cells.new_zeros(1) if batch is None else as_indices("batch", batch, INDEX_LIMIT)
    grid_shape = cells.amax(0).double().floor() + 1
    if grid_shape.prod() * (int(clouds.max()) + 1) >= _MAX_VOXELS:
        raise ValueError(f"size: {size} cuts the points into more than 2^62 cubes")
    x, y, z = cells.long().unbind(1)
    size_x, size_y, size_z = grid_shape.long()
    return x + size_x * (y + size_y * (z + size_z * clouds.long()))
