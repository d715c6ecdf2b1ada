"""The operators of L1 distances between the rows of [B, P, M] and of [B, R, M]."""

from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like, require_rank
from . import standard
from .batching import joined, parted


def _empty_gradient(grad_output: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    return empty_like(x1)


def _gradient(grad_output: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    grad_x1 = empty_like(x1)
    _C.distance_gradient(x1, x2, grad_output, grad_x1)
    return grad_x1


def _batched_gradient(info: Any, axes: Any, *tensors: Tensor) -> tuple[Tensor, int]:
    members = info.batch_size
    together = (joined(each, axis, members) for each, axis in zip(tensors, axes, strict=True))
    return parted(cdist_backward(*together), members), 0


# The gradient of x1. That of x2 is the same with the sides swapped.
cdist_backward = operators.define(
    "_cdist_backward(Tensor grad_output, Tensor x1, Tensor x2) -> Tensor",
    kernel=_gradient,
    fake=_empty_gradient,
    batching_rule=_batched_gradient,
)


def _empty_distances(x1: Tensor, x2: Tensor) -> Tensor:
    require_rank("x1", x1, "B", "P", "M")
    require_rank("x2", x2, "B", "R", "M")
    return x1.new_empty(x1.shape[0], x1.shape[1], x2.shape[1])


def _distances(x1: Tensor, x2: Tensor) -> Tensor:
    output = _empty_distances(x1, x2)
    _C.distances(x1, x2, output)
    return output


def _setup(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor | None]:
    x1, x2 = ctx.saved_tensors
    of_x1, of_x2 = ctx.needs_input_grad
    return (
        cdist_backward(grad_output, x1, x2) if of_x1 else None,
        cdist_backward(grad_output.transpose(1, 2), x2, x1) if of_x2 else None,
    )


def _batched_distances(info: Any, axes: Any, x1: Tensor, x2: Tensor) -> tuple[Tensor, int]:
    """A side that all members share is not copied: the other side's members become its rows."""
    members = info.batch_size
    if axes[1] is None:
        return parted(cdist(joined(x1, axes[0], members, along=1), x2), members, along=1), 1
    if axes[0] is None:
        return parted(cdist(x1, joined(x2, axes[1], members, along=1)), members, along=2), 2
    return parted(cdist(joined(x1, axes[0], members), joined(x2, axes[1], members)), members), 0


cdist = operators.define(
    "cdist(Tensor x1, Tensor x2) -> Tensor",
    kernel=_distances,
    fake=_empty_distances,
    setup=_setup,
    backward=_differentiate,
    batching_rule=_batched_distances,
    for_onnx=standard.cdist,
)
