"""The operator that finds neighbours."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._arguments import ends_on_host
from .._plugin import native, operators

_FAR = 1e5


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
    ends = ends_on_host("offset", offset), ends_on_host("new_offset", new_offset)
    results = _empty_neighbours(xyz, new_xyz, *arguments)
    native.run(_C.search, xyz, xyz, new_xyz, *ends, radius, *results)
    if radius is None and any(b - a < width for a, b in pairwise([0, *ends[0].tolist()])):
        return _padded(*results, ends[0].to(xyz.device))
    return results


find_neighbours = operators.define(
    "_search(Tensor xyz, Tensor new_xyz, Tensor offset, Tensor new_offset, SymInt width,"
    " float? radius) -> (Tensor indices, Tensor squares)",
    kernel=_search,
    fake=_empty_neighbours,
)
