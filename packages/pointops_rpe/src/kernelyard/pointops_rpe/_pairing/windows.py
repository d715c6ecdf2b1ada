"""Cubic windows over point clouds: who shares one, and how their offsets are binned."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Binning(NamedTuple):
    lengths: tuple[int, ...]
    bins: Callable[[Tensor, Tensor], Tensor]
    """From queries and keys to [M, A] values in range, which are then truncated."""


def _checked(length: float) -> int:
    if not 1 <= length <= 2**24:
        raise ValueError(
            f"window_size, quant_size: expected tables of 1 to 2^24 rows, got {length}"
        )
    return int(length)


def table_length(window: float, step: float, plain: bool = False) -> int:
    if plain:
        return _checked(2 * int(min(window / step, 2**24)) - 1)
    return _checked(2 * ((2 * window + 1e-4) // step))


def relative_binning(points: Tensor, window: float, step: float) -> Binning:
    """Each step is rounded to float32, and divisions are by reciprocals, as in upstream on CUDA."""
    length = table_length(window, step)
    unit, per_step = 1 / points.new_tensor([1e5, step])

    def bins(queries: Tensor, keys: Tensor) -> Tensor:
        offsets = points.index_select(0, queries).sub_(points.index_select(0, keys))
        offsets = offsets.mul_(1e5).round_().mul_(unit)
        return offsets.add_(2 * window).sub_(1e-4).mul_(per_step).clamp_(0, length - 1)

    return Binning((length,) * 3, bins)


def _places(points: Tensor, side: float, shifted: bool) -> Tensor:
    """In units of the side. A tensor divides truly on every device, as a number does not."""
    low = points.amin(0) if len(points) else 0
    places = ((points + side / 2 if shifted else points) - low) / points.new_tensor(side)
    if len(points) and places.max() >= 2**24:
        raise ValueError("window_size: the points span more windows than float32 can tell apart")
    return places


def plain_binning(points: Tensor, window: float, step: float, shifted: bool) -> Binning:
    length = table_length(window, step, plain=True)
    # From the same places as the windows, so a point on a face is not binned at the opposite one.
    steps = (
        (_places(points, window, shifted).frac() * (window / step)).floor().clamp(max=length // 2)
    )
    return Binning((length,) * 3, lambda queries, keys: steps[queries] - steps[keys] + length // 2)


def _numbered(*columns: Tensor) -> Tensor:
    """From 0, with equal numbers for equal rows."""
    numbers = torch.zeros_like(columns[0])
    for column in columns if len(numbers) else ():
        numbers = (numbers * (column.max() + 1) + column).unique(return_inverse=True)[1]
    return numbers


def _runs(groups: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of the wanted groups starts and ends in sorted `groups`."""
    return torch.searchsorted(groups, wanted), torch.searchsorted(groups, wanted, right=True)


class Windows:
    """Each point's keys, as three runs of one list: its window, then the sparse points of its
    large window that come before and after those of its own."""

    def __init__(
        self, points: Tensor, clouds: Tensor, window: float, shifted: bool, sparse: Tensor | None
    ) -> None:
        def cells(side: float) -> Tensor:
            return _numbered(clouds, *_places(points, side, shifted).long().unbind(1))

        small = cells(window)
        groups, self._keys = small.sort(stable=True)
        edges = [_runs(groups, small)]
        if sparse is not None:
            large, chosen = cells(2 * window) * len(points), sparse.long().unique()
            groups, order = (large + small)[chosen].sort(stable=True)
            own_begin, own_end = (edge + len(points) for edge in _runs(groups, large + small))
            begin, end = (
                torch.searchsorted(groups, large + n) + len(points) for n in (0, len(points))
            )
            edges += [(begin, own_begin), (own_end, end)]
            self._keys = torch.cat([self._keys, chosen[order]])
        self._begins = torch.stack([begin for begin, _ in edges], 1)
        self._lengths = torch.stack([end - begin for begin, end in edges], 1)
        self.counts = self._lengths.sum(1)

    def keys_of(self, begin: int, end: int) -> Tensor:
        """Those of the queries from `begin` to `end`, one after another."""
        lengths = self._lengths[begin:end].flatten()
        jumps = self._begins[begin:end].flatten() - (lengths.cumsum(0) - lengths)
        places = jumps.repeat_interleave(lengths)
        return self._keys.index_select(
            0, places.add_(torch.arange(len(places), device=places.device))
        )
