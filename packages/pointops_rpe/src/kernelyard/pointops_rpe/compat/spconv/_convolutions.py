"""The three convolutions. They load spconv's `state_dict`, whose weights are [out, x, y, z, in]."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..._convolution import NeighbourTable, submanifold_conv
from ..._runtime import as_int, require_same_device
from .._unsupported import require_defaults
from ._containers import SparseModule
from ._strided import Cells, Links, Window, convolve, link
from ._tensor import SparseConvTensor, as_three

_Sizes = int | Sequence[int]


class _Convolution(SparseModule):
    """The options and parameters that all three have. `algo` changes nothing."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: _Sizes, stride: _Sizes = 1,
        padding: _Sizes = 0, dilation: _Sizes = 1, groups: int = 1, bias: bool = True,
        indice_key: str | None = None, algo: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require_defaults(groups=(groups, 1))
        if not isinstance(indice_key, str | None):
            raise TypeError(f"indice_key: expected a string, got {type(indice_key).__name__}")
        self.in_channels = as_int("in_channels", in_channels, 1)
        self.out_channels = as_int("out_channels", out_channels, 1)
        self.kernel_size = as_three("kernel_size", kernel_size, minimum=1)
        self.stride = as_three("stride", stride, minimum=1)
        self.padding = as_three("padding", padding, minimum=0)
        self.dilation = as_three("dilation", dilation, minimum=1)
        self.indice_key = indice_key
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        self.weight = uniform(self.out_channels, *self.kernel_size, self.in_channels)
        self.bias = uniform(self.out_channels) if bias else None

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"

    def _require_input(self, input: SparseConvTensor) -> None:
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"input: expected a SparseConvTensor, got {type(input).__name__}")
        require_same_device(weight=self.weight, input=input.features)
        if (channels := input.features.shape[1]) != self.in_channels:
            raise ValueError(f"input: expected {self.in_channels} channels, got {channels}")

    def _pointwise(self, input: SparseConvTensor) -> SparseConvTensor:
        """spconv reads a kernel of one tap as [in, out], and its checkpoints depend on that."""
        matrix = self.weight.reshape(self.in_channels, self.out_channels)
        return input.replace_feature(nn.functional.linear(input.features, matrix.T, self.bias))

    def _onto(
        self, cells: Cells, input: SparseConvTensor, sources: list[Tensor], targets: list[Tensor]
    ) -> SparseConvTensor:
        features = convolve(input.features, self.weight, sources, targets, len(cells.indices))
        if self.bias is not None:
            features = features + self.bias.to(features.dtype)
        output = SparseConvTensor(features, *cells, input.batch_size)
        output.indice_dict = input.indice_dict.copy()
        return output


class SubMConv3d(_Convolution):
    """A convolution that is centred on each occupied cell. `padding` changes nothing.

    Layers with one kernel size share their neighbours, whatever their `indice_key`.
    """

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._require_input(input)
        require_defaults(stride=(tuple(self.stride), (1, 1, 1)))
        if self.kernel_size == [1, 1, 1]:
            return self._pointwise(input)
        indices = input.indices
        key = id(indices), *self.kernel_size, *self.dilation
        if key not in input.indice_dict:
            table = NeighbourTable.from_cells(
                indices[:, 1:], self.kernel_size, batch=indices[:, 0], dilation=self.dilation
            )
            input.indice_dict[key] = table, indices  # holding the indices keeps their id taken
        table, _ = input.indice_dict[key]
        features = submanifold_conv(input.features, self.weight, table, self.bias)
        return input.replace_feature(features)


class SparseConv3d(_Convolution):
    """A convolution onto every cell of the result whose window holds an occupied cell."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._require_input(input)
        if self.kernel_size == self.stride == [1, 1, 1]:
            require_defaults(padding=(tuple(self.padding), (0, 0, 0)))
            return self._pointwise(input)
        links = link(input, Window(self.kernel_size, self.stride, self.padding, self.dilation))
        output = self._onto(links.coarse, input, links.fine_rows, links.coarse_rows)
        if self.indice_key is not None:
            output.indice_dict[self.indice_key] = links
        return output


class SparseInverseConv3d(_Convolution):
    """Goes back to the cells that the `SparseConv3d` of the same `indice_key` started from."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: _Sizes, indice_key: str,
        bias: bool = True, algo: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._require_input(input)
        links: Links | None = input.indice_dict.get(self.indice_key)
        if links is None or links.coarse.indices is not input.indices:
            raise ValueError(
                f"input: expected the cells that a SparseConv3d with the indice_key"
                f" {self.indice_key!r} has made"
            )
        if links.kernel_size != self.kernel_size:
            raise ValueError(
                f"kernel_size: expected that of the SparseConv3d, {links.kernel_size},"
                f" got {self.kernel_size}"
            )
        return self._onto(links.fine, input, links.coarse_rows, links.fine_rows)
