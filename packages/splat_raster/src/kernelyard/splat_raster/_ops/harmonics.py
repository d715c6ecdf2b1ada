"""The operators of spherical harmonics on their own."""

from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import native, operators
from .._runtime import empty_like


def _run_backward(directions: Tensor, sh: Tensor, *rest: object) -> tuple[Tensor, ...]:
    grads = empty_like(directions), empty_like(sh)
    native.run(_C.harmonics_backward, directions, directions, sh, *rest, *grads)
    return grads


_harmonics_backward = operators.define(
    "_spherical_harmonics_backward(Tensor directions, Tensor sh, int degree, Tensor grad_colors)"
    " -> (Tensor, Tensor)",
    kernel=_run_backward,
    fake=lambda directions, sh, *_: (empty_like(directions), empty_like(sh)),
)


def _harmonics(directions: Tensor, sh: Tensor, degree: int) -> Tensor:
    colors = empty_like(directions)
    native.run(_C.harmonics, directions, directions, sh, degree, colors)
    return colors


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.degree = inputs[2]


harmonics = operators.define(
    "spherical_harmonics(Tensor directions, Tensor sh, int degree) -> Tensor",
    kernel=_harmonics,
    fake=lambda directions, sh, degree: empty_like(directions),
    setup=_setup,
    backward=lambda ctx, grad: (*_harmonics_backward(*ctx.saved_tensors, ctx.degree, grad), None),
)
