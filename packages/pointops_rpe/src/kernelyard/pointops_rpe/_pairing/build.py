"""Builds the lists of pairs."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from .._ops.plan import pair_windows
from .._runtime import MAX_ROWS, as_int32, require_tensors
from .windows import Binning, table_length

Pairs = tuple[Tensor, Tensor, Tensor, int, tuple[int, ...]]
_CHUNK = 2**20  # pairs; they are built in pieces, so that wide temporaries stay small


def _chunks(offsets: Tensor) -> Iterator[tuple[int, int]]:
    """Runs of queries that have about _CHUNK pairs."""
    marks = torch.arange(_CHUNK, max(int(offsets[-1]), _CHUNK), _CHUNK, device=offsets.device)
    bounds = sorted({0, *torch.searchsorted(offsets, marks).tolist(), len(offsets) - 1})
    return itertools.pairwise(bounds)


def _bin_type(lengths: Sequence[int]) -> torch.dtype:
    return torch.uint8 if max(lengths, default=0) <= 256 else torch.int32


def _offsets_of(name: str, counts: Tensor) -> Tensor:
    offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    if offsets[-1] > MAX_ROWS:
        raise ValueError(f"{name}: that makes {int(offsets[-1])} pairs; the limit is {MAX_ROWS}")
    return offsets


def _windows_on_gpu(
    points: Tensor, ends: Tensor, sparse: Tensor | None, window: float, step: float,
    shifted: bool, plain: bool,
) -> Pairs | None:  # fmt: skip
    """None if the input is bad or vast. PyTorch's route then says what is wrong, or copes."""
    if sparse is not None:
        require_tensors(sparse_idx=sparse)
        sparse = as_int32("sparse_idx", sparse).flatten()
    lengths = (table_length(window, step, plain),) * 3
    ends = as_int32("offset", ends)
    found = pair_windows(
        points, ends, sparse, window, shifted, plain, step, lengths[0], _bin_type(lengths)
    )
    return found and (*found, len(points), lengths)


def _build(
    offsets: Tensor, num_keys: int, keys_of: Callable[[int, int], Tensor], binning: Binning
) -> Pairs:
    columns = offsets.new_empty(int(offsets[-1]), dtype=torch.int32)
    bins = columns.new_empty(len(columns), len(binning.lengths), dtype=_bin_type(binning.lengths))
    for begin, end in _chunks(offsets):
        keys, run = keys_of(begin, end), slice(int(offsets[begin]), int(offsets[end]))
        queries = begin + torch.repeat_interleave(offsets[begin : end + 1].diff())
        columns[run], bins[run] = keys, binning.bins(queries, keys)
    return offsets, columns, bins, num_keys, binning.lengths
