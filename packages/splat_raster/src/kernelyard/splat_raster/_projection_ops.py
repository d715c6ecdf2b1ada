"""The operators of projection and of spherical harmonics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _C
from ._plugin import native, operators
from ._runtime import empty_like

PLAIN_COLORS = -1  # in place of a degree
# A packed row holds a conic, an opacity, a colour and a depth.
PACKED_PARTS = (3, 1, 3, 1)
PACKED_OPACITY, PACKED_COLOR, PACKED_DEPTH, PACKED_FLOATS = 3, 4, 7, 8
_CAMERA_RUN = 32  # kCameraRun in projection_backward.h


class Rules(NamedTuple):
    lens: int = 0
    degree: int = PLAIN_COLORS
    near: float = 0.01
    far: float = 1e10
    blur: float = 0.3
    min_radius: float = 0.0
    scale_factor: float = 1.0
    antialiased: bool = False
    log_scales: bool = False
    logit_opacity: bool = False
    bare_compensation: bool = False
    """Whether the antialiasing factor is packed in place of the opacity."""


# Seven tensors of Gaussians, four of cameras, a size and the Rules. Inria's rules apply if
# `projmatrix` is given, and the packed depth is then -1/z.
_STAGE = (
    "Tensor means, Tensor? quats, Tensor? scales, Tensor? covars, Tensor? opacities,"
    " Tensor? colors, Tensor? sh_rest, Tensor viewmats, Tensor Ks, Tensor? projmatrix,"
    " Tensor? campos, SymInt width, SymInt height, "
    + ", ".join(f"{kind.__name__} {name}" for name, kind in Rules.__annotations__.items())
)
_GAUSSIANS, _TENSORS = 7, 11
_ARGUMENTS = _TENSORS + 2 + len(Rules._fields)
_VIEWMATS = _GAUSSIANS


def _stage(arguments: Sequence[Any]) -> tuple[object, ...]:
    return (
        list(arguments[:_GAUSSIANS]),
        list(arguments[_GAUSSIANS:_TENSORS]),
        (arguments[_TENSORS], arguments[_TENSORS + 1], 16),
        tuple(arguments[_TENSORS + 2 : _ARGUMENTS]),
    )


def _empty_splats(*arguments: Any) -> tuple[Tensor, ...]:
    means, viewmats = arguments[0], arguments[_VIEWMATS]
    if means.dim() < 2:
        raise ValueError(f"means: expected shape [..., N, 3], got {list(means.shape)}")
    rows = (*viewmats.shape[:-2], means.shape[-2])
    return (
        means.new_empty((*rows, 2)),
        means.new_empty((*rows, PACKED_FLOATS)),
        means.new_empty((*rows, 2), dtype=torch.int32),
    )


def _project(*arguments: Any) -> tuple[Tensor, ...]:
    results = _empty_splats(*arguments)
    native.run(_C.project, arguments[0], *_stage(arguments), *results)
    return results


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS], output[2])
    ctx.options = inputs[_TENSORS:]
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_means2d: Tensor | None, grad_splats: Tensor | None, _: object) -> Any:
    *tensors, radii = ctx.saved_tensors
    needed = ctx.needs_input_grad[: _VIEWMATS + 2]
    wanted = [*needed[:_GAUSSIANS], any(needed[_VIEWMATS:])]
    *grads, cameras = _project_backward(
        *tensors, *ctx.options, radii, grad_means2d, grad_splats, wanted
    )
    if wanted[-1]:
        grads += [cameras[..., :16].unflatten(-1, (4, 4)), cameras[..., 16:].unflatten(-1, (3, 3))]
    results = [grads[i] if need else None for i, need in enumerate(needed)]
    return *results, *[None] * (_ARGUMENTS - len(results))


project = operators.define(
    f"_project({_STAGE}) -> (Tensor means2d, Tensor splats, Tensor radii)",
    kernel=_project,
    fake=_empty_splats,
    setup=_setup,
    backward=_backward,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Those of the Gaussians' tensors, then the cameras'. One that is not wanted is empty."""
    means, wanted = arguments[0], arguments[-1]
    grads = [
        empty_like(arguments[i]) if wanted[i] else means.new_empty(0) for i in range(_GAUSSIANS)
    ]
    return *grads, means.new_empty((*arguments[_VIEWMATS].shape[:-2], 25) if wanted[-1] else 0)


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    radii, *incoming, wanted = arguments[_ARGUMENTS:]
    *grads, cameras = _empty_gradients(*arguments)
    runs = None
    if wanted[-1]:
        runs = cameras.new_empty((*radii.shape[:-2], -(-radii.shape[-2] // _CAMERA_RUN), 25))
    targets = [grad if want else None for grad, want in zip(grads, wanted, strict=False)]
    native.run(_C.project_backward, radii, *_stage(arguments), radii, *incoming, targets, runs)
    return *grads, cameras if runs is None else runs.sum(-2)


_project_backward = operators.define(
    f"_project_backward({_STAGE}, Tensor radii, Tensor? grad_means2d, Tensor? grad_splats,"
    f" bool[] wanted) -> ({', '.join(['Tensor'] * (_GAUSSIANS + 1))})",
    kernel=_run_backward,
    fake=_empty_gradients,
)


def _harmonics(directions: Tensor, sh: Tensor, degree: int) -> Tensor:
    colors = empty_like(directions)
    native.run(_C.harmonics, directions, directions, sh, degree, colors)
    return colors


def _setup_harmonics(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.degree = inputs[2]


harmonics = operators.define(
    "spherical_harmonics(Tensor directions, Tensor sh, int degree) -> Tensor",
    kernel=_harmonics,
    fake=lambda directions, sh, degree: empty_like(directions),
    setup=_setup_harmonics,
    backward=lambda ctx, grad: (*_harmonics_backward(*ctx.saved_tensors, ctx.degree, grad), None),
)


def _run_harmonics_backward(directions: Tensor, sh: Tensor, *rest: object) -> tuple[Tensor, ...]:
    grads = empty_like(directions), empty_like(sh)
    native.run(_C.harmonics_backward, directions, directions, sh, *rest, *grads)
    return grads


_harmonics_backward = operators.define(
    "_spherical_harmonics_backward(Tensor directions, Tensor sh, int degree, Tensor grad_colors)"
    " -> (Tensor, Tensor)",
    kernel=_run_harmonics_backward,
    fake=lambda directions, sh, *_: (empty_like(directions), empty_like(sh)),
)
