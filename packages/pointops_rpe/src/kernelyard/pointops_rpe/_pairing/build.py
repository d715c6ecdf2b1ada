"""Builds the sorted list of pairs for each of `PairPlan`'s constructors."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._arguments import as_indices, cloud_sizes, require_finite
from .._coordinates import closed_up
from .._ops.plan import pair_windows
from .._runtime import MAX_ROWS, as_int32, require_tensors
from .windows import Binning, Windows, plain_binning, relative_binning, table_length

_CHUNK_PAIRS = 2**20  # pairs are built a chunk at a time, so that wide temporaries stay small
_BYTE_BINS = 256  # kByteBins in csrc/plan.h


class SortedPairs(NamedTuple):
    """Pairs sorted by query, as the compressed rows of a sparse matrix."""

    offsets: Tensor
    """[Nq + 1] where each query's pairs begin, and where the last query's end."""
    columns: Tensor
    """[M] int32, each pair's key."""
    bins: Tensor
    """[M, A] each pair's row of the tables on each axis, in uint8 if all fit and else in int32."""
    num_keys: int
    table_lengths: tuple[int, ...]


class WindowOptions(NamedTuple):
    """The checked options of `PairPlan.from_windows`."""

    window_size: float
    quant_size: float
    shifted: bool
    plain: bool


def _bin_dtype(table_lengths: Sequence[int]) -> torch.dtype:
    return torch.uint8 if max(table_lengths, default=0) <= _BYTE_BINS else torch.int32


def _offsets_from_counts(name: str, counts: Tensor) -> Tensor:
    """Sums up each query's number of pairs. `name` is the argument to blame for too many."""
    offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    if offsets[-1] > MAX_ROWS:
        raise ValueError(f"{name}: that makes {int(offsets[-1])} pairs; the limit is {MAX_ROWS}")
    return offsets


def _chunks(offsets: Tensor) -> Iterator[tuple[int, int]]:
    """Splits the queries into ranges that have about `_CHUNK_PAIRS` pairs each."""
    num_queries, num_pairs = len(offsets) - 1, int(offsets[-1])
    cuts = torch.arange(
        _CHUNK_PAIRS, max(num_pairs, _CHUNK_PAIRS), _CHUNK_PAIRS, device=offsets.device
    )
    return itertools.pairwise(sorted({0, *torch.searchsorted(offsets, cuts).tolist(), num_queries}))


def _bin_pairs(
    offsets: Tensor, num_keys: int, keys_of: Callable[[int, int], Tensor], binning: Binning
) -> SortedPairs:
    """Lists and bins the pairs. `keys_of(begin, end)` gives the keys of a range of queries."""
    columns = offsets.new_empty(int(offsets[-1]), dtype=torch.int32)
    bins = columns.new_empty(len(columns), len(binning.lengths), dtype=_bin_dtype(binning.lengths))
    for begin, end in _chunks(offsets):
        queries = begin + torch.repeat_interleave(offsets[begin : end + 1].diff())
        keys = keys_of(begin, end)
        chunk = slice(int(offsets[begin]), int(offsets[end]))
        columns[chunk] = keys
        bins[chunk] = binning.bins(queries, keys)
    return SortedPairs(offsets, columns, bins, num_keys, binning.lengths)


def sort_pairs(
    queries: Tensor, keys: Tensor, bins: Tensor, num_queries: int, num_keys: int
) -> SortedPairs:
    """Sorts checked pairs that come in any order. Each table length is the least that serves."""
    lengths = (bins.amax(0) + 1).tolist() if bins.numel() else [0] * bins.shape[1]
    offsets = _offsets_from_counts("index0", queries.bincount(minlength=num_queries))
    order = queries.argsort(stable=True)
    narrow_bins = bins.to(_bin_dtype(lengths))
    return SortedPairs(offsets, keys[order], narrow_bins[order], num_keys, tuple(lengths))


def rebin_by_signals(
    offsets: Tensor, columns: Tensor, signals: Tensor, table_lengths: tuple[int, ...]
) -> SortedPairs:
    """Gives sorted pairs new bins, from the differences of their points' float32 `signals`."""
    offsets = offsets.long()
    lengths = signals.new_tensor(table_lengths)

    def bins(queries: Tensor, keys: Tensor) -> Tensor:
        centred = signals[queries] - signals[keys] + lengths / 2
        return centred.clamp(torch.zeros_like(lengths), lengths - 1)

    def keys_of(begin: int, end: int) -> Tensor:
        return columns[int(offsets[begin]) : int(offsets[end])]

    return _bin_pairs(offsets, len(signals), keys_of, Binning(table_lengths, bins))


def _window_pairs_by_kernel(
    points: Tensor, ends: Tensor, sparse_idx: Tensor | None, options: WindowOptions
) -> SortedPairs | None:
    """Builds the pairs on a GPU.

    Returns None for invalid input, or if a window's number needs over 64 bits. The caller then uses
    the PyTorch builder, which raises for the first and handles the second.
    """
    if sparse_idx is not None:
        require_tensors(sparse_idx=sparse_idx)
        sparse_idx = as_int32("sparse_idx", sparse_idx).flatten()
    length = table_length(options.window_size, options.quant_size, options.plain)
    found = pair_windows(
        points,
        as_int32("offset", ends),
        sparse_idx,
        window_size=options.window_size,
        quant_size=options.quant_size,
        shifted=options.shifted,
        plain=options.plain,
        table_length=length,
        bin_dtype=_bin_dtype([length]),
    )
    if found is None:
        return None
    offsets, columns, bins = found
    return SortedPairs(offsets, columns, bins, len(points), (length,) * 3)


def window_pairs(
    points: Tensor, ends: Tensor, sparse_idx: Tensor | None, options: WindowOptions
) -> SortedPairs:
    """Pairs the `points` that share a window. `ends`, on the host, ends each cloud."""
    sizes = cloud_sizes("offset", ends, len(points))
    points = closed_up(points, sizes, period=2 * options.window_size)
    if points.is_cuda:
        pairs = _window_pairs_by_kernel(points, ends, sparse_idx, options)
        if pairs is not None:
            return pairs

    require_finite("xyz", points)
    if sparse_idx is not None:
        sparse_idx = as_indices("sparse_idx", sparse_idx, len(points))
    if options.plain:
        binning = plain_binning(points, options.window_size, options.quant_size, options.shifted)
    else:
        binning = relative_binning(points, options.window_size, options.quant_size)
    clouds = torch.repeat_interleave(sizes).to(points.device)
    windows = Windows(points, clouds, options.window_size, options.shifted, sparse_idx)
    offsets = _offsets_from_counts("window_size", windows.counts)
    return _bin_pairs(offsets, len(points), windows.keys_of, binning)
