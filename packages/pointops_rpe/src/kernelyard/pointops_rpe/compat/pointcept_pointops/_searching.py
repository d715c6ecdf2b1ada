"""The searches. Each gives int32 indices and Euclidean distances, padded with -1 at 1e5."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..._arguments import require_points
from ..._geometry import search
from ..._ops.search import PADDING_DISTANCE
from ..._runtime import as_int, as_number
from .._neighbours import nearest, radius_that_includes, sizes_of_both

_COINCIDENT = 1e-5  # a point within this squared distance is in every ball, whatever its radii
_FIRST_WIDTH, _WIDENING = 64, 8
_MAX_PLACES = 2**24  # in the results of one search

# From the candidates' indices, squared distances and counts: the columns that are kept, in order.
_Choice = Callable[[Tensor, Tensor, Tensor], Tensor]


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The nearest points, nearest first. Without both of the last two, `xyz` are the queries."""
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    return nearest(as_int("nsample", nsample), xyz, offset, new_xyz, new_offset)


def _whole_balls(
    radius: float, width: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yields queries' numbers, and the indices and squared distances of all that their balls hold.

    A search has a fixed width, so the queries that fill theirs are asked again with a larger one.
    """
    sizes, new_sizes = sizes_of_both(xyz, offset, new_xyz, new_offset)
    ends, new_ends = sizes.cumsum(0), new_sizes.cumsum(0).to(new_xyz.device)
    waiting = torch.arange(len(new_xyz), device=new_xyz.device)
    while len(waiting):
        overflowing = []
        for rows in waiting.split(max(_MAX_PLACES // width, 1)):
            ends_of_rows = torch.searchsorted(rows, new_ends)
            indices, squares = search(width, xyz, ends, new_xyz[rows], ends_of_rows, radius)
            has_room = indices[:, -1] < 0
            yield rows[has_room], indices[has_room], squares[has_room]
            overflowing.append(rows[~has_room])
        waiting, width = torch.cat(overflowing), min(width * _WIDENING, int(sizes.max()) + 1)


def _shell_query(
    choose: _Choice, nsample: int, max_radius: float, min_radius: float,
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """What `choose` picks from each query's candidates."""
    outer, inner = as_number("max_radius", max_radius), as_number("min_radius", min_radius)
    if not 0 <= inner < outer:
        raise ValueError(f"min_radius, max_radius: expected 0 <= {inner} < {outer}")
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    sizes_of_both(xyz, offset, new_xyz, new_offset)
    found = new_xyz.new_full((len(new_xyz), nsample), -1, dtype=torch.int32)
    distances = torch.full_like(found, PADDING_DISTANCE, dtype=torch.float32)
    radius = max(outer, radius_that_includes(math.sqrt(_COINCIDENT)))
    width = max(nsample + 1, _FIRST_WIDTH)
    for rows, indices, squares in _whole_balls(radius, width, xyz, offset, new_xyz, new_offset):
        is_candidate = (indices >= 0) & ((squares <= _COINCIDENT) | (squares >= inner**2))
        indices, squares = indices.where(is_candidate, -1), squares.where(is_candidate, math.inf)
        columns = choose(indices, squares, is_candidate.sum(1, keepdim=True))
        chosen = indices.gather(1, columns)
        found[rows] = chosen
        lengths = squares.gather(1, columns).sqrt().float()
        distances[rows] = lengths.where(chosen >= 0, PADDING_DISTANCE)
    return found, distances


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The points between two radii, and those that coincide with the query, nearest first.

    Of more than `nsample` it takes an evenly spaced selection.
    """
    nsample = as_int("nsample", nsample)

    def evenly(indices: Tensor, squares: Tensor, counts: Tensor) -> Tensor:
        strides = (counts.float() / squares.new_tensor(nsample)).clamp(min=1)
        places = (torch.arange(nsample, device=counts.device) * strides).long()
        return squares.argsort(dim=1, stable=True).gather(1, places)

    return _shell_query(evenly, nsample, max_radius, min_radius, xyz, offset, new_xyz, new_offset)


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The first of `ball_query`'s candidates in one random order, which all the queries share."""
    nsample = as_int("nsample", nsample)
    require_points("xyz", xyz)
    # The index -1 reads the last entry, and so comes after every point.
    ranks = torch.nn.functional.pad(torch.randperm(len(xyz), device=xyz.device), (0, 1))
    ranks[-1] = len(xyz)

    def at_random(indices: Tensor, squares: Tensor, counts: Tensor) -> Tensor:
        return ranks[indices].topk(nsample, dim=1, largest=False).indices

    return _shell_query(
        at_random, nsample, max_radius, min_radius, xyz, offset, new_xyz, new_offset
    )
