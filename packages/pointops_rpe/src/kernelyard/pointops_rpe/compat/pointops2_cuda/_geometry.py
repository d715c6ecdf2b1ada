"""Sampling, neighbours, and what is gathered from them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..._geometry import search
from ..._grouping import group
from ..._runtime import names_wrong_types, require_shape, require_tensors, write_into
from .. import pointops
from ._buffers import require_sizes, write_gradients


def _gradients(
    function: Callable[..., Tensor], grad_output: Tensor, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """Differentiates `function(*inputs)`, which is plain PyTorch and has no backward operator.

    Where the function is linear, its gradients do not depend on the inputs' values. Upstream passes
    no inputs to those functions, so the gradients' buffers stand in for them.
    """
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        output = function(*leaves)
    require_shape("grad_out", grad_output, *output.shape)
    return torch.autograd.grad(output, leaves, grad_output)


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


@names_wrong_types
def grouping_backward_cuda(
    m: int, nsample: int, c: int, grad_output: Tensor, idx: Tensor, grad_input: Tensor
) -> None:
    require_sizes(m=(m, idx, 0), nsample=(nsample, idx, 1), c=(c, grad_input, 1))
    (of_input,) = _gradients(lambda input: group(input, idx), grad_output, grad_input)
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


@names_wrong_types
def interpolation_backward_cuda(
    n: int, c: int, k: int, grad_output: Tensor, idx: Tensor, weight: Tensor, grad_input: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), c=(c, grad_input, 1), k=(k, idx, 1))
    (of_input,) = _gradients(
        lambda input: _weighted_rows(input, idx, weight), grad_output, grad_input
    )
    write_gradients(grad_input=(grad_input, of_input))


@torch.no_grad()
@names_wrong_types
def subtraction_forward_cuda(
    n: int, nsample: int, c: int, input1: Tensor, input2: Tensor, idx: Tensor, output: Tensor
) -> None:
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input1, 1))
    write_into(("output", output, pointops.subtraction(input1, input2, idx)))


@names_wrong_types
def subtraction_backward_cuda(
    n: int, nsample: int, c: int, idx: Tensor, grad_output: Tensor,
    grad_input1: Tensor, grad_input2: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, grad_input1, 1))
    require_tensors(grad_input2=grad_input2)
    subtract = partial(pointops.subtraction, idx=idx)
    of_input1, of_input2 = _gradients(subtract, grad_output, grad_input1, grad_input2)
    write_gradients(grad_input1=(grad_input1, of_input1), grad_input2=(grad_input2, of_input2))


@torch.no_grad()
@names_wrong_types
def aggregation_forward_cuda(
    n: int, nsample: int, c: int, w: int,
    input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1), w=(w, weight, 2))
    write_into(("output", output, pointops.aggregation(input, position, weight, idx)), add=True)


@names_wrong_types
def aggregation_backward_cuda(
    n: int, nsample: int, c: int, w: int,
    input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, grad_output: Tensor,
    grad_input: Tensor, grad_position: Tensor, grad_weight: Tensor,
) -> None:  # fmt: skip
    require_sizes(n=(n, idx, 0), nsample=(nsample, idx, 1), c=(c, input, 1), w=(w, weight, 2))
    aggregate = partial(pointops.aggregation, idx=idx)
    of_input, of_position, of_weight = _gradients(aggregate, grad_output, input, position, weight)
    write_gradients(
        grad_input=(grad_input, of_input),
        grad_position=(grad_position, of_position),
        grad_weight=(grad_weight, of_weight),
        overwrite="grad_position",
    )
