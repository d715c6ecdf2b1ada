"""Sampling, neighbours, and what is gathered from them."""

import torch
from torch import Tensor

from ..._arguments import as_indices
from ..._geometry import search
from ..._grouping import gather, group
from ..._runtime import (
    names_wrong_types,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
    write_into,
)
from .. import pointops
from ._buffers import require_sizes, write_gradients


def _checked_rows(idx: Tensor, features: Tensor, name: str) -> Tensor:
    """`idx` [N, k] in int32, once it is known to name rows of `features`."""
    require_rank("idx", idx, "N", "nsample")
    require_same_device(**{name: features, "idx": idx})
    return as_indices("idx", idx, len(features))


def _incoming(grad_output: Tensor, like: Tensor, *shape: int) -> Tensor:
    """A checked gradient, in the dtype that autograd would give it."""
    require_shape("grad_out", grad_output, *shape)
    require_same_device(grad_input=like, grad_out=grad_output)
    return grad_output.to(like.dtype)


def _summed_into_rows(like: Tensor, rows: Tensor, terms: Tensor) -> Tensor:
    """The gradient of `like[rows]`, given that of its result."""
    return torch.zeros_like(like).index_add_(0, rows.flatten(), terms.flatten(0, 1).to(like.dtype))


@names_wrong_types
def furthestsampling_cuda(
    b: int, n_max: object, xyz: Tensor, offset: Tensor, new_offset: Tensor, tmp: Tensor, idx: Tensor
) -> None:
    """Writes the samples to `idx`. Upstream's workspace `tmp` is left as it is."""
    require_sizes(b=(b, offset, 0))
    write_into(("idx", idx, pointops.furthestsampling(xyz, offset, new_offset)))


@names_wrong_types
def knnquery_cuda(
    m: int, nsample: int, xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor,
    idx: Tensor, dist2: Tensor,
) -> None:  # fmt: skip
    require_sizes(m=(m, new_xyz, 0))
    indices, squares = search(nsample, xyz, offset, new_xyz, new_offset)
    write_into(("idx", idx, indices), ("dist2", dist2, squares))


@torch.no_grad()
@names_wrong_types
def grouping_forward_cuda(
    m: int, nsample: int, c: int, input: Tensor, idx: Tensor, output: Tensor
) -> None:
    require_sizes(m=(m, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1))
    write_into(("output", output, group(input, idx)))


@torch.no_grad()
@names_wrong_types
def grouping_backward_cuda(
    m: int, nsample: int, c: int, grad_output: Tensor, idx: Tensor, grad_input: Tensor
) -> None:
    require_sizes(m=(m, idx, 0), nsample=(nsample, idx, 1), c=(c, grad_input, 1))
    rows = _checked_rows(idx, grad_input, "grad_input")
    grad = _incoming(grad_output, grad_input, m, nsample, *grad_input.shape[1:])
    of_input = _summed_into_rows(grad_input, rows, grad)
    write_gradients(grad_input=(grad_input, of_input))


def _weighted_rows(input: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    require_shape("weight", weight, *idx.shape)
    return (group(input, idx) * weight[..., None]).sum(1)


@torch.no_grad()
@names_wrong_types
def interpolation_forward_cuda(
    n: int, c: int, k: int, input: Tensor, idx: Tensor, weight: Tensor, output: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), c=(c, input, 1), k=(k, idx, 1))
    write_into(("output", output, _weighted_rows(input, idx, weight)), add=True)


@torch.no_grad()
@names_wrong_types
def interpolation_backward_cuda(
    n: int, c: int, k: int, grad_output: Tensor, idx: Tensor, weight: Tensor, grad_input: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), c=(c, grad_input, 1), k=(k, idx, 1))
    rows = _checked_rows(idx, grad_input, "grad_input")
    require_shape("grad_input", grad_input, len(grad_input), c)
    require_shape("weight", weight, n, k)
    require_same_device(grad_input=grad_input, weight=weight)
    terms = _incoming(grad_output, grad_input, n, c)[:, None] * weight[..., None]
    of_input = _summed_into_rows(grad_input, rows, terms)
    write_gradients(grad_input=(grad_input, of_input))


@torch.no_grad()
@names_wrong_types
def subtraction_forward_cuda(
    n: int, nsample: int, c: int, input1: Tensor, input2: Tensor, idx: Tensor, output: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input1, 1))
    write_into(("output", output, pointops.subtraction(input1, input2, idx)))


@torch.no_grad()
@names_wrong_types
def subtraction_backward_cuda(
    n: int, nsample: int, c: int, idx: Tensor, grad_output: Tensor,
    grad_input1: Tensor, grad_input2: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, grad_input1, 1))
    require_tensors(grad_input2=grad_input2)
    rows = _checked_rows(idx, grad_input2, "grad_input2")
    require_shape("grad_input1", grad_input1, n, *grad_input2.shape[1:])
    grad = _incoming(grad_output, grad_input1, n, nsample, *grad_input2.shape[1:])
    of_input1, of_input2 = grad.sum(1), _summed_into_rows(grad_input2, rows, grad).neg_()
    write_gradients(grad_input1=(grad_input1, of_input1), grad_input2=(grad_input2, of_input2))


@torch.no_grad()
@names_wrong_types
def aggregation_forward_cuda(
    n: int, nsample: int, c: int, w: int,
    input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1), w=(w, weight, 2))
    write_into(("output", output, pointops.aggregation(input, position, weight, idx)), add=True)


@torch.no_grad()
@names_wrong_types
def aggregation_backward_cuda(
    n: int, nsample: int, c: int, w: int,
    input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, grad_output: Tensor,
    grad_input: Tensor, grad_position: Tensor, grad_weight: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1), w=(w, weight, 2))
    require_rank("input", input, "N", "C")
    rows = _checked_rows(idx, input, "input")
    require_shape("position", position, n, nsample, c)
    require_shape("weight", weight, n, nsample, max(w, 1))
    require_same_device(input=input, position=position, weight=weight)
    grad = _incoming(grad_output, input, n, c)[:, None]
    channels = torch.arange(c, device=weight.device) % w
    of_position = (grad * weight.index_select(2, channels)).to(position.dtype)
    of_input = _summed_into_rows(input, rows, of_position)
    of_channels = (grad * (gather(input, rows) + position)).to(weight.dtype)
    of_weight = torch.zeros_like(weight).index_add_(2, channels, of_channels)
    write_gradients(
        grad_input=(grad_input, of_input),
        grad_position=(grad_position, of_position),
        grad_weight=(grad_weight, of_weight),
        overwrite="grad_position",
    )
