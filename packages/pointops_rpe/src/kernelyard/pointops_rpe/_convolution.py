"""Submanifold convolution: a convolution on a sparse grid that writes only the occupied cells."""

import dataclasses
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from . import reference
from ._arguments import INDEX_LIMIT, as_indices
from ._cells import as_cells, as_operand, as_parameter
from ._ops.cells import find_neighbour_cells
from ._ops.convolution import channel_step, convolve
from ._runtime import as_int, names_wrong_types, require_same_device, require_shape

_MAX_TAPS = 343
_MAX_DILATION = 2**16


def _for_each_axis(name: str, value: int | Sequence[int], most: int) -> tuple[int, ...]:
    values = list(value) if isinstance(value, Sequence) else [value] * 3
    numbers = tuple(as_int(name, each, 1, most) for each in values)
    if len(numbers) != 3:
        raise TypeError(f"{name}: expected an integer or three of them, got {value!r}")
    return numbers


def _as_kernel_size(kernel_size: int | Sequence[int]) -> tuple[int, ...]:
    sizes = _for_each_axis("kernel_size", kernel_size, _MAX_TAPS)
    if math.prod(sizes) % 2 == 0 or math.prod(sizes) > _MAX_TAPS:
        raise ValueError(
            f"kernel_size: expected odd sizes with at most {_MAX_TAPS} taps, got {kernel_size}"
        )
    return sizes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NeighbourTable:
    """Each point's neighbours in the cells around it. Layers on the same points can share one."""

    _kernel_size: tuple[int, ...]
    # The results of FindNeighbourCells in csrc/cells.h. The last is None if no cell is shared.
    _neighbours: Tensor
    _order: Tensor
    _owners: Tensor | None

    @property
    def kernel_size(self) -> tuple[int, ...]:
        return self._kernel_size

    @property
    def num_points(self) -> int:
        return self._order.shape[0]

    def __repr__(self) -> str:
        return f"NeighbourTable({self.num_points} points, kernel_size={self.kernel_size})"

    @staticmethod
    def from_cells(
        cells: Tensor,
        kernel_size: int | Sequence[int] = 3,
        *,
        batch: Tensor | None = None,
        dilation: int | Sequence[int] = 1,
    ) -> "NeighbourTable":
        """Finds the neighbours. This waits for the GPU, so that using the table never does.

        Args:
            cells: [N, 3] integers. Of the points that share a cell, only the first is ever read.
            kernel_size: odd; one number, or one for each axis.
            batch: [N], each point's cloud, in any order. By default there is one cloud.
            dilation: the step between taps, in cells.
        """
        sizes = _as_kernel_size(kernel_size)
        steps = _for_each_axis("dilation", dilation, _MAX_DILATION)
        cells, _largest = as_cells(cells)
        if batch is None:
            clouds = cells.new_zeros(len(cells))
        else:
            require_shape("batch", batch, len(cells))
            require_same_device(cells=cells, batch=batch)
            clouds = as_indices("batch", batch, INDEX_LIMIT)
        located = torch.cat([clouds[:, None], cells], 1)
        neighbours, order, owners = find_neighbour_cells(located, sizes, steps)
        shares_cells = bool((neighbours[len(neighbours) // 2] < 0).any())
        return NeighbourTable(sizes, neighbours, order, owners if shares_cells else None)

    def indices(self) -> Tensor:
        """[taps, N] in int32: the point at each tap, or -1. The taps' last axis runs fastest."""
        by_point = self._neighbours[:, self._order.argsort()]
        return by_point if self._owners is None else by_point[:, self._owners]

    @names_wrong_types
    def to(self, device: torch.device | str) -> "NeighbourTable":
        device = torch.device(device)
        owners = None if self._owners is None else self._owners.to(device)
        neighbours, order = self._neighbours.to(device), self._order.to(device)
        return NeighbourTable(self.kernel_size, neighbours, order, owners)


def _require_shapes(
    features: Tensor, weight: Tensor, table: NeighbourTable, bias: Tensor | None
) -> None:
    if features.dim() != 2 or features.shape[0] != table.num_points:
        raise ValueError(
            f"features: expected shape [{table.num_points}, in], got {list(features.shape)}"
        )
    inner = *table.kernel_size, features.shape[1]
    if weight.shape[1:] != inner or 0 in weight.shape:
        sizes = ", ".join(map(str, inner))
        raise ValueError(
            f"weight: expected shape [out, {sizes}] with some channels, got {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        require_shape("bias", bias, weight.shape[0])


def submanifold_conv(
    features: Tensor, weight: Tensor, table: NeighbourTable, bias: Tensor | None = None
) -> Tensor:
    """Each point's sum, over the occupied cells around it, of `weight[:, a, b, c] @ features[j]`.

    Point j lies at an offset of (a, b, c) - kernel_size // 2 steps, as in spconv's `SubMConv3d`.

    Args:
        features: [N, in].
        weight: [out, kx, ky, kz, in].
        table: the points' neighbours.
        bias: [out].

    Returns:
        [N, out], differentiable in every tensor. On a GPU its dtype is the features' or autocast's.
    """
    if not isinstance(table, NeighbourTable):
        raise TypeError(f"table: expected a NeighbourTable, got {type(table).__name__}")
    features = as_operand("features", features)
    weight = as_parameter("weight", weight, features)
    bias = None if bias is None else as_parameter("bias", bias, features)
    _require_shapes(features, weight, table, bias)
    if features.dtype is torch.float64:  # no kernel has it
        require_same_device(features=features, weight=weight, table=table._order, bias=bias)
        return reference.submanifold_conv(features, weight, table.indices(), bias)

    outputs, inputs, step = weight.shape[0], weight.shape[4], channel_step(features)
    more_outputs, more_inputs = -outputs % step, -inputs % step
    if more_outputs or more_inputs:
        features = pad(features, (0, more_inputs))
        weight = pad(weight, (0, more_inputs, 0, 0, 0, 0, 0, 0, 0, more_outputs))
        bias = None if bias is None else pad(bias, (0, more_outputs))
    out = convolve(features, weight, bias, table._neighbours, table._order)
    if more_outputs:
        out = out[:, :outputs].contiguous()
    return out if table._owners is None else out.index_select(0, table._owners)


class SubmanifoldConv(nn.Module):
    """`submanifold_conv` as a layer, with the parameters and the start of spconv's `SubMConv3d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int] = 3,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = as_int("in_channels", in_channels, 1)
        self.out_channels = as_int("out_channels", out_channels, 1)
        self.kernel_size = _as_kernel_size(kernel_size)
        shape = self.out_channels, *self.kernel_size, self.in_channels
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"

    def forward(self, features: Tensor, table: NeighbourTable) -> Tensor:
        return submanifold_conv(features, self.weight, table, self.bias)
