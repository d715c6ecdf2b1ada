"""Which cells a strided convolution joins, and the sum over them. It is plain PyTorch."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ._tensor import SparseConvTensor

_MAX_CELLS = 2**63 - 1  # each is numbered by an int64


class Window(NamedTuple):
    """Each field has an entry for each axis."""

    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]


class Cells(NamedTuple):
    indices: Tensor
    spatial_shape: list[int]


class Links(NamedTuple):
    """The pairs of a fine and a coarse cell, as rows of each side, for each tap of the kernel."""

    kernel_size: list[int]
    fine: Cells
    coarse: Cells
    fine_rows: list[Tensor]
    coarse_rows: list[Tensor]


def _coarse_shape(input: SparseConvTensor, window: Window) -> list[int]:
    shape = [
        (side + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        for side, size, stride, padding, dilation in zip(input.spatial_shape, *window, strict=True)
    ]
    if min(shape) < 1 or input.batch_size * math.prod(shape) > _MAX_CELLS:
        raise ValueError(
            f"input: a spatial_shape of {input.spatial_shape} gives a result of {shape}, which is"
            " empty or has more than 2^63 cells"
        )
    return shape


def link(input: SparseConvTensor, window: Window) -> Links:
    """A coarse cell is occupied if its window holds any fine one. They are numbered in order."""
    indices, shape = input.indices.long(), _coarse_shape(input, window)
    limits = [input.batch_size, *input.spatial_shape]
    if ((indices < 0) | (indices >= indices.new_tensor(limits))).any():
        raise IndexError(f"input: expected indices from 0 to below {limits}")
    stride, padding, dilation, sides = map(indices.new_tensor, (*window[1:], shape))
    taps = indices.new_tensor(list(itertools.product(*map(range, window.kernel_size))))

    # For each tap and fine cell: where a window must start for that tap to lie on the cell.
    starts = indices[:, 1:] + (padding - taps * dilation)[:, None]
    reaches = ((starts % stride == 0) & (starts >= 0) & (starts < sides * stride)).all(2)
    fine_rows = reaches.nonzero()[:, 1]
    x, y, z = (starts[reaches] // stride).unbind(1)
    numbers = ((indices[fine_rows, 0] * shape[0] + x) * shape[1] + y) * shape[2] + z
    occupied, coarse_rows = numbers.unique(return_inverse=True)
    coarse = indices.new_empty(len(occupied), 4)
    coarse[coarse_rows] = torch.stack([indices[fine_rows, 0], x, y, z], 1)

    counts = reaches.sum(1).tolist()
    return Links(
        window.kernel_size,
        Cells(input.indices, input.spatial_shape),
        Cells(coarse.to(input.indices.dtype), shape),
        list(fine_rows.split(counts)),
        list(coarse_rows.split(counts)),
    )


def convolve(
    features: Tensor, weight: Tensor, sources: list[Tensor], targets: list[Tensor], count: int
) -> Tensor:
    """[count, out]: each tap adds its matrix times the rows `sources` to the rows `targets`."""
    gathered = features.index_select(0, torch.cat(sources)).split([len(rows) for rows in sources])
    matrices = weight.flatten(1, 3).unbind(1)
    products = torch.cat([rows @ matrix.T for rows, matrix in zip(gathered, matrices, strict=True)])
    terms = products.to(torch.promote_types(products.dtype, torch.float32))
    sums = terms.new_zeros(count, len(weight)).index_add(0, torch.cat(targets), terms)
    return sums.to(products.dtype)
