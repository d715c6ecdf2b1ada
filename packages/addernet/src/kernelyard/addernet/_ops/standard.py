"""The operators in torch's standard ones, for `torch.onnx.export`.

Broadcasting windows against filters would take as many times the output's memory as a filter has
elements. So each operator is one loop over those elements, which adds a term to every output.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .window import Pair


def _add_terms(
    sums: Tensor, offset: Tensor, weights: Tensor, values: Tensor, corners: Tensor
) -> Tensor:
    met = values.index_select(2, corners + offset).unsqueeze(2)
    return sums + (met - weights.to(met.dtype)).abs()


def _loop(
    sums: Tensor, offsets: Tensor, weights: Tensor, values: Tensor, corners: Tensor
) -> Tensor:
    for element in range(offsets.size(0)):
        sums = _add_terms(sums, offsets[element], weights[element], values, corners)
    return sums


def _distances(values: Tensor, corners: Tensor, offsets: Tensor, filters: Tensor) -> Tensor:
    """The L1 distance of each window to each filter of its group, as [N, groups, filters, windows].

    Args:
        values: [N, groups, L], which hold the windows.
        corners: [windows], where each begins in `values`.
        offsets: [elements], where a window's elements lie from its corner.
        filters: [groups, filters, elements].
    """
    sums = values.new_zeros(values.shape[0], *filters.shape[:2], corners.shape[0])
    weights = filters.detach().permute(2, 0, 1).unsqueeze(3).contiguous()
    jit: Any = torch.jit
    if jit.is_tracing():  # the exporter of `dynamo=False`, which would unroll a plain loop
        return jit.script(_loop)(sums, offsets, weights, values, corners)
    (sums,) = torch.ops.higher_order.scan(
        lambda *tensors: [_add_terms(*tensors)],
        [sums],
        [offsets, weights],
        (values.detach(), corners),
    )
    return sums


def _layer_distances(
    padded: Tensor, weight: Tensor, stride: Pair, dilation: Pair, groups: int
) -> Tensor:
    batch, _, height, width = padded.shape
    filters, channels, kernel_height, kernel_width = weight.shape
    rows = (height - dilation[0] * (kernel_height - 1) - 1) // stride[0] + 1
    columns = (width - dilation[1] * (kernel_width - 1) - 1) // stride[1] + 1

    def grid(*axes: tuple[int, int]) -> Tensor:
        """The flat positions of a grid, from each axis's count and step."""
        positions = torch.zeros(1, dtype=torch.int64, device=padded.device)
        for count, step in axes:
            along = torch.arange(count, device=padded.device) * step
            positions = (positions.unsqueeze(1) + along).flatten()
        return positions

    distances = _distances(
        values=padded.reshape(batch, groups, channels * height * width),
        corners=grid((rows, stride[0] * width), (columns, stride[1])),
        offsets=grid(
            (channels, height * width),
            (kernel_height, dilation[0] * width),
            (kernel_width, dilation[1]),
        ),
        filters=weight.reshape(groups, filters // groups, -1),
    )
    return distances.reshape(batch, filters, rows, columns)


def _padded(input: Tensor, padding: Pair) -> Tensor:
    rows, columns = padding
    return functional.pad(input, (columns, columns, rows, rows)) if rows or columns else input


def adder2d(
    input: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
    eta: float | None, gradient: str,
) -> Tensor:  # fmt: skip
    distances = _layer_distances(_padded(input, padding), weight, stride, dilation, groups)
    return -distances if bias is None else bias.reshape(-1, 1, 1) - distances


def quantized_adder2d(
    input: Tensor, weight: Tensor, step: Tensor, zero_point: Tensor, offset: Tensor,
    stride: Pair, padding: Pair, dilation: Pair, groups: int,
) -> Tensor:  # fmt: skip
    """It rounds as the kernels do, keeps the weights as bytes, and sums in 32-bit integers."""
    steps = (_padded(input, padding) * step.reciprocal()).round() + zero_point.float()
    distances = _layer_distances(steps.clamp(0, 255).int(), weight, stride, dilation, groups)
    has_nan = input.isnan().float().sum((1, 2, 3), keepdim=True) > 0
    scale = step.masked_fill(has_nan, torch.nan)
    return offset.reshape(-1, 1, 1) - scale * distances.float()


def cdist(x1: Tensor, x2: Tensor) -> Tensor:
    batch, rows, features = x2.shape
    return _distances(
        values=x2.reshape(1, batch, rows * features),
        corners=torch.arange(rows, device=x2.device) * features,
        offsets=torch.arange(features, device=x2.device),
        filters=x1,
    )[0]
