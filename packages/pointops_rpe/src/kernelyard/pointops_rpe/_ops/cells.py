"""The operators on cells. `cells` is [N, 4] in int32: each point's cloud, x, y and z."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators


def _empty_codes(cells: Tensor, depth: int, curves: Sequence[int]) -> Tensor:
    return cells.new_empty(len(curves), cells.shape[0], dtype=torch.int64)


def _encode(cells: Tensor, depth: int, curves: Sequence[int]) -> Tensor:
    codes = _empty_codes(cells, depth, curves)
    _C.encode_cells(cells, depth, curves, codes)
    return codes


encode_cells = operators.define(
    "_encode_cells(Tensor cells, int depth, int[] curves) -> Tensor",
    kernel=_encode,
    fake=_empty_codes,
)


def _empty_places(cells: Tensor, curves: Sequence[int], **_: object) -> Tensor:
    """For each curve, the cell and the point at each of its places."""
    return cells.new_empty(len(curves), cells.shape[0], 4)


def _order(cells: Tensor, depth: int, curves: Sequence[int], code_bits: int) -> Tensor:
    if cells.is_cuda and code_bits <= 62:  # which leaves the kernel two bits for the curve
        places = _empty_places(cells, curves)
        _C.order_cells(cells, depth, curves, code_bits, places)
        return places
    orders = _encode(cells, depth, curves).argsort(dim=1, stable=True)
    return torch.cat([cells[orders, 1:], orders.int()[:, :, None]], 2)


order_cells = operators.define(
    "_order_cells(Tensor cells, int depth, int[] curves, int code_bits) -> Tensor",
    kernel=_order,
    fake=_empty_places,
)


def _empty_table(
    cells: Tensor, kernel_size: Sequence[int], **_: object
) -> tuple[Tensor, Tensor, Tensor]:
    """The results of FindNeighbourCells in csrc/cells.h."""
    points, taps = cells.shape[0], math.prod(kernel_size)
    return cells.new_empty(taps, points), cells.new_empty(points), cells.new_empty(points)


def _find_neighbour_cells(
    cells: Tensor, kernel_size: Sequence[int], dilation: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    table = _empty_table(cells, kernel_size)
    _C.find_neighbour_cells(cells, kernel_size, dilation, *table)
    return table


find_neighbour_cells = operators.define(
    "_find_neighbour_cells(Tensor cells, int[] kernel_size, int[] dilation)"
    " -> (Tensor neighbours, Tensor order, Tensor owners)",
    kernel=_find_neighbour_cells,
    fake=_empty_table,
)
