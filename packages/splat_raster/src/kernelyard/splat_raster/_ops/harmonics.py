"""The operators of spherical harmonics on their own."""

from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like


def _empty_gradients(directions: Tensor, sh: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    return empty_like(directions), empty_like(sh)


def _gradients(
    directions: Tensor, sh: Tensor, degree: int, grad_colors: Tensor
) -> tuple[Tensor, Tensor]:
    grad_directions, grad_sh = _empty_gradients(directions, sh)
    _C.harmonics_backward(directions, sh, degree, grad_colors, grad_directions, grad_sh)
    return grad_directions, grad_sh


_harmonics_backward = operators.define(
    "_spherical_harmonics_backward(Tensor directions, Tensor sh, int degree, Tensor grad_colors)"
    " -> (Tensor, Tensor)",
    kernel=_gradients,
    fake=_empty_gradients,
)


def _harmonics(directions: Tensor, sh: Tensor, degree: int) -> Tensor:
    colors = empty_like(directions)
    _C.harmonics(directions, sh, degree, colors)
    return colors


def _setup(ctx: Any, inputs: tuple[Tensor, Tensor, int], output: Tensor) -> None:
    directions, sh, ctx.degree = inputs
    ctx.save_for_backward(directions, sh)


def _differentiate(ctx: Any, grad_colors: Tensor) -> tuple[Tensor, Tensor, None]:
    directions, sh = ctx.saved_tensors
    return *_harmonics_backward(directions, sh, ctx.degree, grad_colors), None


harmonics = operators.define(
    "spherical_harmonics(Tensor directions, Tensor sh, int degree) -> Tensor",
    kernel=_harmonics,
    fake=lambda directions, **_: empty_like(directions),
    setup=_setup,
    backward=_differentiate,
)
