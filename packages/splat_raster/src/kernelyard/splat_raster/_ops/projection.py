"""The operators of projection, which turns Gaussians into packed rows on each camera's screen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like
from .options import PACKED_FLOATS, Size

# The cameras' gradients leave the kernel as one partial sum for each run of this many Gaussians.
_CAMERA_RUN = 32  # kCameraRun in csrc/projection_backward.h
_VIEWMAT_FLOATS = 16
_INTRINSIC_FLOATS = 9


class Inputs(NamedTuple):
    """The arguments with which both operators start. options.py describes the last three."""

    means: Tensor
    quats: Tensor | None
    scales: Tensor | None
    covars: Tensor | None
    opacities: Tensor | None
    colors: Tensor | None
    """Three channels, or the first coefficients of harmonics."""
    sh_rest: Tensor | None
    viewmats: Tensor
    Ks: Tensor
    projmatrix: Tensor | None
    """If it is given, Inria's rules apply, and the packed depth is -1/z."""
    campos: Tensor | None
    size: Size
    numbers: Sequence[float]
    choices: Sequence[int]


DIFFERENTIABLE = Inputs._fields[: Inputs._fields.index("projmatrix")]
"""The inputs to which `wanted`, and the backward operator's results, refer in turn."""
_NO_GRADIENTS = (None,) * (len(Inputs._fields) - len(DIFFERENTIABLE))

_INPUTS_SCHEMA = (
    "Tensor means, Tensor? quats, Tensor? scales, Tensor? covars, Tensor? opacities,"
    " Tensor? colors, Tensor? sh_rest, Tensor viewmats, Tensor Ks, Tensor? projmatrix,"
    " Tensor? campos, SymInt[] size, float[] numbers, int[] choices"
)


def _empty_splats(means: Tensor, viewmats: Tensor, **_: object) -> tuple[Tensor, Tensor, Tensor]:
    if len(shape := means.shape) < 2:
        raise ValueError(f"means: expected shape [..., N, 3], got {list(shape)}")
    images, count = viewmats.shape[:-2], shape[-2]
    means2d = means.new_empty(*images, count, 2)
    splats = means.new_empty(*images, count, PACKED_FLOATS)
    return means2d, splats, torch.empty_like(means2d, dtype=torch.int32)


def _project(
    means: Tensor, quats: Tensor | None, scales: Tensor | None, covars: Tensor | None,
    opacities: Tensor | None, colors: Tensor | None, sh_rest: Tensor | None,
    viewmats: Tensor, Ks: Tensor, projmatrix: Tensor | None, campos: Tensor | None,
    size: Size, numbers: Sequence[float], choices: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    means2d, splats, radii = _empty_splats(means, viewmats)
    gaussians = means, quats, scales, covars, opacities, colors, sh_rest
    cameras = viewmats, Ks, projmatrix, campos
    _C.project(gaussians, cameras, size, numbers, choices, means2d, splats, radii)
    return means2d, splats, radii


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, size, numbers, choices = inputs
    _means2d, _splats, radii = output
    ctx.save_for_backward(*tensors, radii)
    ctx.options = size, numbers, choices
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, grad_means2d: Tensor | None, grad_splats: Tensor | None, _grad_radii: object
) -> tuple[Tensor | None, ...]:
    *tensors, radii = ctx.saved_tensors
    inputs: Inputs = (*tensors, *ctx.options)  # type: ignore[assignment]
    wanted = ctx.needs_input_grad[: len(DIFFERENTIABLE)]
    grads = project_backward(*inputs, radii, grad_means2d, grad_splats, wanted)
    return grads + _NO_GRADIENTS


project = operators.define(
    f"_project({_INPUTS_SCHEMA}) -> (Tensor means2d, Tensor splats, Tensor radii)",
    kernel=_project,
    fake=_empty_splats,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradients(tensors: Sequence[Any], wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    return tuple([empty_like(x) if want else None for x, want in zip(tensors, wanted, strict=True)])


def _fake_gradients(wanted: Sequence[bool], **inputs: object) -> tuple[Tensor | None, ...]:
    return _empty_gradients([inputs[name] for name in DIFFERENTIABLE], wanted)


def empty_camera_sums(like: Tensor, *, images: Sequence[int], count: int) -> Tensor:
    """For the kernel's partial sums of each camera's gradient, over runs of `count` Gaussians."""
    runs = (count + _CAMERA_RUN - 1) // _CAMERA_RUN
    return like.new_empty(*images, runs, _VIEWMAT_FLOATS + _INTRINSIC_FLOATS)


def sum_viewmats(camera_sums: Tensor, *, out: Tensor) -> None:
    torch.sum(camera_sums[..., :_VIEWMAT_FLOATS], -2, out=out.flatten(-2))


def _project_backward(
    means: Tensor, quats: Tensor | None, scales: Tensor | None, covars: Tensor | None,
    opacities: Tensor | None, colors: Tensor | None, sh_rest: Tensor | None,
    viewmats: Tensor, Ks: Tensor, projmatrix: Tensor | None, campos: Tensor | None,
    size: Size, numbers: Sequence[float], choices: Sequence[int],
    radii: Tensor, grad_means2d: Tensor | None, grad_splats: Tensor | None, wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:  # fmt: skip
    gaussians = means, quats, scales, covars, opacities, colors, sh_rest
    cameras = viewmats, Ks, projmatrix, campos
    grads = _empty_gradients((*gaussians, viewmats, Ks), wanted)
    *grad_gaussians, grad_viewmats, grad_intrinsics = grads
    partial_sums = None
    if grad_viewmats is not None or grad_intrinsics is not None:
        partial_sums = empty_camera_sums(means, images=radii.shape[:-2], count=radii.shape[-2])
    _C.project_backward(
        gaussians, cameras, size, numbers, choices, radii, grad_means2d, grad_splats,
        grad_gaussians, partial_sums,
    )  # fmt: skip
    if partial_sums is not None and grad_viewmats is not None:
        sum_viewmats(partial_sums, out=grad_viewmats)
    if partial_sums is not None and grad_intrinsics is not None:
        torch.sum(partial_sums[..., _VIEWMAT_FLOATS:], -2, out=grad_intrinsics.flatten(-2))
    return grads


project_backward = operators.define(
    f"_project_backward({_INPUTS_SCHEMA}, Tensor radii, Tensor? grad_means2d, Tensor? grad_splats,"
    f" bool[] wanted) -> ({', '.join('Tensor?' for _ in DIFFERENTIABLE)})",
    kernel=_project_backward,
    fake=_fake_gradients,
)
