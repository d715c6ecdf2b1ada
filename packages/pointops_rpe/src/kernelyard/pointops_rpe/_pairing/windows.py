"""Cubic windows over point clouds: which points share one, and how their offsets are binned.

This is the definition, in PyTorch. csrc/cuda/windows.cu gives the same pairs and bins on a GPU.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MAX_TABLE_LENGTH = 2**24  # bins are computed in float32, whose integers are exact up to here
_MAX_WINDOWS = 2**24  # along one axis, for the same reason

# Stratified Transformer's constants, on which its trained tables depend.
_OFFSET_SCALE = 1e5  # an offset between two points is rounded to five decimals
_MARGIN = 1e-4


class Binning(NamedTuple):
    """The rule that gives each pair a row of the tables on each axis."""

    lengths: tuple[int, ...]
    """For each axis, the number of rows."""
    bins: Callable[[Tensor, Tensor], Tensor]
    """Maps queries [M] and keys [M] to floats [M, A], whose integer parts are the rows."""


def table_length(window_size: float, quant_size: float, plain: bool = False) -> int:
    """The rows that a table needs for `PairPlan.from_windows` with these arguments."""
    length: float
    if plain:
        length = 2 * int(min(window_size / quant_size, MAX_TABLE_LENGTH)) - 1
    else:
        length = 2 * ((2 * window_size + _MARGIN) // quant_size)
    if not 1 <= length <= MAX_TABLE_LENGTH:
        raise ValueError(
            f"window_size, quant_size: expected tables of 1 to 2^24 rows, got {length}"
        )
    return int(length)


def _window_coordinates(points: Tensor, side: float, shifted: bool) -> Tensor:
    """Coordinates in units of `side`, whose integer parts number the points' windows."""
    if not len(points):
        return points
    moved = points + side / 2 if shifted else points
    # A GPU would multiply by the reciprocal of a Python number, but truly divides by a tensor.
    coordinates = (moved - points.amin(0)) / points.new_tensor(side)
    if coordinates.max() >= _MAX_WINDOWS:
        raise ValueError("window_size: the points span more windows than float32 can tell apart")
    return coordinates


def relative_binning(points: Tensor, window_size: float, quant_size: float) -> Binning:
    """Bins the offset from a pair's key to its query, as Stratified Transformer does on CUDA.

    To get its rows exactly, each step is rounded to float32 and divisions are by reciprocals.
    """
    length = table_length(window_size, quant_size)
    unscale, per_quantum = 1 / points.new_tensor([_OFFSET_SCALE, quant_size], dtype=torch.float32)

    def bins(queries: Tensor, keys: Tensor) -> Tensor:
        offsets = points.index_select(0, queries).sub_(points.index_select(0, keys)).float()
        offsets = offsets.mul_(_OFFSET_SCALE).round_().mul_(unscale)
        return offsets.add_(2 * window_size).sub_(_MARGIN).mul_(per_quantum).clamp_(0, length - 1)

    return Binning((length,) * 3, bins)


def plain_binning(points: Tensor, window_size: float, quant_size: float, shifted: bool) -> Binning:
    """Bins each point's place in its window and takes differences of those, as Swin does."""
    length = table_length(window_size, quant_size, plain=True)
    middle = length // 2
    # These are the coordinates that choose the windows, so a point on a window's face is never
    # binned at the opposite face.
    within_window = _window_coordinates(points, window_size, shifted).frac()
    places = (within_window * (window_size / quant_size)).floor().clamp(max=middle)
    return Binning((length,) * 3, lambda queries, keys: places[queries] - places[keys] + middle)


def _number_windows(points: Tensor, clouds: Tensor, side: float, shifted: bool) -> Tensor:
    """Gives each point a number in [0, N), equal for the points of one cloud and one window."""
    numbers = torch.zeros_like(clouds)
    if not len(points):
        return numbers
    cells = _window_coordinates(points, side, shifted).long()
    for digit in (clouds, *cells.unbind(1)):
        # Renumbering after each digit keeps the product within 64 bits.
        numbers = (numbers * (digit.max() + 1) + digit).unique(return_inverse=True)[1]
    return numbers


class Windows:
    """Finds each query's keys, in memory that grows with the points and not with the pairs.

    One list holds all points sorted by window, followed by the sparse points sorted by large window
    and then by window. A query's keys are three runs of that list: its own window, and the sparse
    points of its large window that come before, and after, those of its own window.

    Attributes:
        counts: [N] the number of each query's keys.
    """

    def __init__(
        self, points: Tensor, clouds: Tensor, side: float, shifted: bool, sparse_idx: Tensor | None
    ) -> None:
        windows = _number_windows(points, clouds, side, shifted)
        sorted_windows, self._list = windows.sort(stable=True)
        begins = [torch.searchsorted(sorted_windows, windows)]
        ends = [torch.searchsorted(sorted_windows, windows, right=True)]

        if sparse_idx is not None:
            count = len(points)
            # Codes sort by large window and then by window: each large window has `count` codes.
            first_codes = _number_windows(points, clouds, 2 * side, shifted) * count
            codes = first_codes + windows
            sparse = sparse_idx.long().unique()
            sorted_codes, order = codes[sparse].sort(stable=True)
            self._list = torch.cat([self._list, sparse[order]])

            def place_of(code: Tensor) -> Tensor:
                """Where in the list the sparse points with at least this code begin."""
                return count + torch.searchsorted(sorted_codes, code)

            begins += [place_of(first_codes), place_of(codes + 1)]
            ends += [place_of(codes), place_of(first_codes + count)]

        self._run_begins = torch.stack(begins, 1)
        self._run_lengths = torch.stack(ends, 1) - self._run_begins
        self.counts = self._run_lengths.sum(1)

    def keys_of(self, begin: int, end: int) -> Tensor:
        """The keys of the queries from `begin` up to `end`, one query after another."""
        lengths = self._run_lengths[begin:end].flatten()
        begins_in_result = lengths.cumsum(0) - lengths
        shifts = self._run_begins[begin:end].flatten() - begins_in_result
        places = shifts.repeat_interleave(lengths)
        places += torch.arange(len(places), device=places.device)
        return self._list.index_select(0, places)
