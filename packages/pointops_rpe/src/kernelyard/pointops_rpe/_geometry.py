"""Sampling, neighbours, and what is gathered from them.

A batch is its clouds one after another. `offset` [B] holds where each ends, with no leading 0.
Indices count through the whole batch, and nothing crosses from one cloud to another.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _C
from ._arguments import as_indices, as_points, as_positive, require_finite, require_points
from ._plugin import native, operators
from ._runtime import (
    as_int,
    as_int32,
    as_number,
    dtype_name,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
)

_FAR = 1e5


class Neighbours(NamedTuple):
    indices: Tensor
    """[M, k] int32"""
    distances: Tensor
    """[M, k] Euclidean, not squared."""


def _on_host(name: str, offset: Tensor) -> Tensor:
    require_rank(name, offset, "B")
    return as_int32(name, offset.cpu())


def _sample(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    ends, new_ends = _on_host("offset", offset), _on_host("new_offset", new_offset)
    count = as_int("new_offset", int(new_ends[-1]) if len(new_ends) else 0)
    samples = xyz.new_empty(count, dtype=torch.int32)
    native.run(_C.sample, xyz, xyz, ends, new_ends, samples)
    return samples


def _fake_sample(xyz: Tensor, *_: Tensor) -> Tensor:
    return xyz.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int32)


_sample_operator = operators.define(
    "farthest_point_sample(Tensor xyz, Tensor offset, Tensor new_offset) -> Tensor",
    kernel=_sample,
    fake=_fake_sample,
)


def _empty_neighbours(_: Tensor, new_xyz: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    shape = new_xyz.shape[0], arguments[-2]
    return new_xyz.new_empty(shape, dtype=torch.int32), new_xyz.new_empty(shape)


def _padded(indices: Tensor, squares: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Fills the places that a small cloud leaves over, as pointops2 does."""
    starts = torch.nn.functional.pad(ends, (1, 0))
    firsts = starts[torch.bucketize(indices[:, :1].contiguous(), ends.contiguous(), right=True)]
    return torch.where(indices < 0, firsts, indices), torch.where(indices < 0, _FAR**2, squares)


def _search(xyz: Tensor, new_xyz: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    offset, new_offset, width, radius = arguments
    ends = _on_host("offset", offset), _on_host("new_offset", new_offset)
    results = _empty_neighbours(xyz, new_xyz, *arguments)
    native.run(_C.search, xyz, xyz, new_xyz, *ends, radius, *results)
    if radius is None and any(b - a < width for a, b in pairwise([0, *ends[0].tolist()])):
        return _padded(*results, ends[0].to(xyz.device))
    return results


_search_operator = operators.define(
    "_search(Tensor xyz, Tensor new_xyz, Tensor offset, Tensor new_offset, SymInt width,"
    " float? radius) -> (Tensor indices, Tensor squares)",
    kernel=_search,
    fake=_empty_neighbours,
)


def search(
    k: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None,
    new_offset: Tensor | None,
    radius: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Indices and squared distances, padded as for `knn`; with a radius, both with -1."""
    if (new_xyz is None) != (new_offset is None):
        raise ValueError("new_xyz, new_offset: expected both or neither")
    ends = {"offset": offset, "new_offset": offset if new_offset is None else new_offset}
    require_tensors(**ends)
    require_same_device(xyz=xyz, new_xyz=new_xyz)
    points = as_points(xyz=xyz, new_xyz=xyz if new_xyz is None else new_xyz)
    return _search_operator(*points, *ends.values(), as_int("k", k), radius)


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
    return _sample_operator(*as_points(xyz=xyz), offset, new_offset)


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


def gather(features: Tensor, rows: Tensor) -> Tensor:
    """For rows that are known to be in range, since checking them waits for the GPU."""
    return features.index_select(0, rows.flatten()).view(*rows.shape, *features.shape[1:])


def by_inverse_distance(gathered: Tensor, distances: Tensor) -> Tensor:
    weights = 1 / (distances + 1e-8)
    return (gathered * (weights / weights.sum(1, keepdim=True))[..., None]).sum(1)


def group(features: Tensor, indices: Tensor) -> Tensor:
    """`features[indices]`, but a negative index is an error like any other out of range."""
    require_tensors(features=features)
    require_same_device(features=features, indices=indices)
    if not features.dim():
        raise ValueError("features: expected shape [N, ...], got []")
    return gather(features, as_indices("indices", indices, len(features)))


def interpolate(features: Tensor, neighbours: Neighbours) -> Tensor:
    """Averages the neighbours' rows of `features` [N, C], weighted by their inverse distances."""
    require_tensors(features=features)
    require_rank("features", features, "N", "C")
    indices, distances = neighbours
    return by_inverse_distance(group(features, indices), distances)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None
) -> Tensor:
    """The softmax along `dim` within each group of entries that share a value of `index` [M]."""
    require_tensors(src=src, index=index)
    require_same_device(src=src, index=index)
    if not src.is_floating_point():
        raise TypeError(f"src: expected a floating-point dtype, got {dtype_name(src)}")
    values = src.movedim(dim, 0).to(torch.promote_types(src.dtype, torch.float32))
    if index.shape != values.shape[:1]:
        raise ValueError(f"index: expected shape [{len(values)}], got {list(index.shape)}")
    limit = 2**31 - 1 if dim_size is None else as_int("dim_size", dim_size)
    rows = as_indices("index", index, limit).long()
    zeros = values.new_zeros(int(rows.max()) + 1 if len(rows) else 0, *values.shape[1:])
    spread = rows.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    peaks = zeros.scatter_reduce(0, spread, values.detach(), "amax", include_self=False)
    powers = (values - peaks[rows]).exp()
    return (
        (powers / zeros.index_add(0, rows, powers).index_select(0, rows))
        .movedim(0, dim)
        .to(src.dtype)
    )


def voxel_grid(
    pos: Tensor, size: float, batch: Tensor | None = None, *, start: Tensor | None = None
) -> Tensor:
    """An int64 for each point [N, 3], equal for those of one cloud and one cube of the grid.

    The grid starts at `start` [3], by default the least of each coordinate. `batch` [N] numbers
    each point's cloud. The numbers are those of PyTorch Geometric: x varies fastest.
    """
    require_points("pos", pos)
    require_same_device(pos=pos, batch=batch, start=start)
    require_finite("pos", pos)
    if start is not None:
        require_shape("start", start, 3)
        require_finite("start", start)
    if not len(pos):
        return pos.new_empty(0, dtype=torch.int64)
    pos = pos.detach().to(torch.promote_types(pos.dtype, torch.float32))
    # A Python number would be inverted and multiplied on the GPU, which moves points on a face.
    cells = pos - (pos.amin(0) if start is None else start)
    cells = cells / cells.new_tensor(as_positive("size", size))
    if cells.min() <= -1:
        raise ValueError("start: expected a corner that no point lies before")
    if batch is not None and batch.shape != pos.shape[:1]:
        raise ValueError(f"batch: expected shape [{len(pos)}], got {list(batch.shape)}")
    clouds = cells.new_zeros(1) if batch is None else as_indices("batch", batch, 2**31 - 1)
    counts = cells.amax(0).double().floor() + 1
    if counts.prod() * (int(clouds.max()) + 1) >= 2**62:
        raise ValueError(f"size: {size} cuts the points into more than 2^62 cubes")
    (x, y, z), (across, along, high) = cells.long().unbind(1), counts.long()
    return x + across * (y + along * (z + high * clouds.long()))
