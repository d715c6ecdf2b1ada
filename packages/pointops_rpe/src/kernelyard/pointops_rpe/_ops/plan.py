"""The kernels that build a plan on a GPU."""

import torch
from torch import Tensor

from .. import _C
from .._plugin import native, operators


def _empty_arrangement(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int
) -> tuple[Tensor, Tensor]:
    pairs, axes = bins.shape
    records = columns.new_empty(2, pairs, 1 + (axes * bins.element_size() + 3) // 4)
    return records, columns.new_empty(2 * (offsets.shape[0] + num_keys))


def _run_arrange(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int
) -> tuple[Tensor, Tensor]:
    results, queries = _empty_arrangement(offsets, columns, bins, num_keys), len(offsets) - 1
    native.run(_C.arrange, offsets, (offsets, columns, bins), queries, num_keys, results)
    return results


# An operator, because compiled attention may be handed a plan that was loaded from a file.
arrange = operators.define(
    "_arrange(Tensor offsets, Tensor columns, Tensor bins, SymInt num_keys) -> (Tensor, Tensor)",
    kernel=_run_arrange,
    fake=_empty_arrangement,
)


def pair_windows(
    points: Tensor, ends: Tensor, sparse: Tensor | None, window: float, shifted: bool,
    plain: bool, step: float, length: int, bin_type: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor] | None:  # fmt: skip
    offsets = points.new_empty(len(points) + 1, dtype=torch.int32)
    pairs: list[Tensor] = []

    def reserve(count: int) -> list[Tensor]:
        pairs[:] = offsets.new_empty(count), offsets.new_empty(count, 3, dtype=bin_type)
        return pairs

    options = window, shifted, plain, window / step if plain else step, length
    native.run(_C.pair_windows, points, points, ends, sparse, *options, offsets, reserve)
    return (offsets, pairs[0], pairs[1]) if pairs else None
