"""The kernels that build a plan on a GPU."""

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators

WORD_BYTES = 4  # a pair's record is made of int32 words


def _empty_arrangement(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int
) -> tuple[Tensor, Tensor]:
    """Allocates the two int32 tensors in which a GPU reads a plan.

    `records` [2, M, words] lists the pairs by query and again by key. A record is the pair's other
    point and then its bins. `rows` holds the queries' offsets [Nq + 1], the order [Nq] in which to
    take the queries, and then the same two for the keys.
    """
    num_pairs, axes = bins.shape
    bin_words = (axes * bins.element_size() + WORD_BYTES - 1) // WORD_BYTES
    records = columns.new_empty(2, num_pairs, 1 + bin_words)
    rows = columns.new_empty(2 * (offsets.shape[0] + num_keys))
    return records, rows


def _arrange(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int
) -> tuple[Tensor, Tensor]:
    arrangement = _empty_arrangement(offsets, columns, bins, num_keys)
    num_queries = len(offsets) - 1
    _C.arrange((offsets, columns, bins), num_queries, num_keys, arrangement)
    return arrangement


# This is an operator because compiled attention may be handed a plan that was loaded from a file.
arrange = operators.define(
    "_arrange(Tensor offsets, Tensor columns, Tensor bins, SymInt num_keys) -> (Tensor, Tensor)",
    kernel=_arrange,
    fake=_empty_arrangement,
)


def pair_windows(
    points: Tensor,
    ends: Tensor,
    sparse_idx: Tensor | None,
    *,
    window_size: float,
    quant_size: float,
    shifted: bool,
    plain: bool,
    table_length: int,
    bin_dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The offsets, columns and bins of the pairs in cubic windows, or None if the kernel declines.

    `ends` is on the host, and both it and `sparse_idx` are int32 vectors.
    """
    offsets = points.new_empty(len(points) + 1, dtype=torch.int32)
    reserved: list[Tensor] = []

    def reserve(num_pairs: int) -> list[Tensor]:
        """Allocates the columns and bins, once the kernel has counted the pairs."""
        reserved[:] = offsets.new_empty(num_pairs), offsets.new_empty(num_pairs, 3, dtype=bin_dtype)
        return reserved

    step = window_size / quant_size if plain else quant_size  # see PairWindows in csrc/plan.h
    _C.pair_windows(
        points, ends, sparse_idx, window_size, shifted, plain, step, table_length, offsets, reserve,
    )  # fmt: skip
    if not reserved:
        return None
    columns, bins = reserved
    return offsets, columns, bins
