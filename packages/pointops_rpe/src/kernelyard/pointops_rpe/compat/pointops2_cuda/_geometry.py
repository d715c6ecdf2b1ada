"""Sampling, neighbours, and what is gathered from them."""

import torch
from torch import Tensor

from ..._geometry import search
from ..._grouping import group
from ..._runtime import require_shape, write_into
from .. import pointops
from ._buffers import require_sizes, write_gradients


def furthestsampling_cuda(
    b: int, n_max: object, xyz: Tensor, offset: Tensor, new_offset: Tensor, tmp: Tensor, idx: Tensor
) -> None:
    """`tmp` is left as it is."""
    require_sizes(b=(b, offset, 0))
    write_into(("idx", idx, pointops.furthestsampling(xyz, offset, new_offset)))


def knnquery_cuda(
    m: int, nsample: int, xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor,
    idx: Tensor, dist2: Tensor,
) -> None:  # fmt: skip
    require_sizes(m=(m, new_xyz, 0))
    indices, squares = search(nsample, xyz, offset, new_xyz, new_offset)
    write_into(("idx", idx, indices), ("dist2", dist2, squares))


@torch.no_grad()
def grouping_forward_cuda(
    m: int, nsample: int, c: int, input: Tensor, idx: Tensor, output: Tensor
) -> None:
    require_sizes(m=(m, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1))
    write_into(("output", output, group(input, idx)))


def grouping_backward_cuda(
    m: int, nsample: int, c: int, grad_output: Tensor, idx: Tensor, grad_input: Tensor
) -> None:
    require_sizes(m=(m, idx, 0), nsample=(nsample, idx, 1), c=(c, grad_input, 1))
    # It is linear, so any value serves as the input.
    write_gradients(lambda x: group(x, idx), grad_output, ("grad_input", grad_input, grad_input))


def _mixed(input: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    require_shape("weight", weight, *idx.shape)
    return (group(input, idx) * weight[..., None]).sum(1)


@torch.no_grad()
def interpolation_forward_cuda(
    n: int, c: int, k: int, input: Tensor, idx: Tensor, weight: Tensor, output: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), c=(c, input, 1), k=(k, idx, 1))
    write_into(("output", output, _mixed(input, idx, weight)), add=True)


def interpolation_backward_cuda(
    n: int, c: int, k: int, grad_output: Tensor, idx: Tensor, weight: Tensor, grad_input: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), c=(c, grad_input, 1), k=(k, idx, 1))
    write_gradients(
        lambda x: _mixed(x, idx, weight), grad_output, ("grad_input", grad_input, grad_input)
    )


@torch.no_grad()
def subtraction_forward_cuda(
    n: int, nsample: int, c: int, input1: Tensor, input2: Tensor, idx: Tensor, output: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input1, 1))
    write_into(("output", output, pointops.subtraction(input1, input2, idx)))


def subtraction_backward_cuda(
    n: int, nsample: int, c: int, idx: Tensor, grad_output: Tensor,
    grad_input1: Tensor, grad_input2: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, grad_input1, 1))
    write_gradients(
        lambda a, b: pointops.subtraction(a, b, idx), grad_output,
        ("grad_input1", grad_input1, grad_input1), ("grad_input2", grad_input2, grad_input2),
    )  # fmt: skip


@torch.no_grad()
def aggregation_forward_cuda(
    n: int, nsample: int, c: int, w: int,
    input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1), w=(w, weight, 2))
    write_into(("output", output, pointops.aggregation(input, position, weight, idx)), add=True)


def aggregation_backward_cuda(
    n: int, nsample: int, c: int, w: int,
    input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, grad_output: Tensor,
    grad_input: Tensor, grad_position: Tensor, grad_weight: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1), w=(w, weight, 2))
    write_gradients(
        lambda *tensors: pointops.aggregation(tensors[0], tensors[1], tensors[2], idx), grad_output,
        ("grad_input", grad_input, input), ("grad_position", grad_position, position),
        ("grad_weight", grad_weight, weight), overwrite="grad_position",
    )  # fmt: skip
