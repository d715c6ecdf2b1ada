"""The operators of projection."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import native, operators
from .._runtime import empty_like

PLAIN_COLORS = -1  # in place of a degree
# A packed row holds a conic, an opacity, a colour and a depth.
PACKED_PARTS = (3, 1, 3, 1)
PACKED_OPACITY, PACKED_COLOR, PACKED_DEPTH, PACKED_FLOATS = 3, 4, 7, 8
_CAMERA_RUN = 32  # kCameraRun in projection_backward.h


# The size is (width, height, tile), and csrc/bindings/projection.h names the numbers and choices.
# Inria's rules apply if `projmatrix` is given, and the packed depth is then -1/z.
_STAGE = (
    "Tensor means, Tensor? quats, Tensor? scales, Tensor? covars, Tensor? opacities,"
    " Tensor? colors, Tensor? sh_rest, Tensor viewmats, Tensor Ks, Tensor? projmatrix,"
    " Tensor? campos, SymInt[] size, float[] numbers, int[] choices"
)
_GAUSSIANS, _TENSORS, _ARGUMENTS = 7, 11, 14
_VIEWMATS = _GAUSSIANS
_CAMERA_FLOATS = 16 + 9


def _empty_splats(*arguments: Any) -> tuple[Tensor, ...]:
    means, viewmats = arguments[0], arguments[_VIEWMATS]
    if means.dim() < 2:
        raise ValueError(f"means: expected shape [..., N, 3], got {list(means.shape)}")
    rows = (*viewmats.shape[:-2], means.shape[-2])
    return (
        means.new_empty(*rows, 2),
        means.new_empty(*rows, PACKED_FLOATS),
        means.new_empty(*rows, 2, dtype=torch.int32),
    )


def _project(*arguments: Any) -> tuple[Tensor, ...]:
    results = _empty_splats(*arguments)
    gaussians, cameras = arguments[:_GAUSSIANS], arguments[_GAUSSIANS:_TENSORS]
    native.run(_C.project, arguments[0], gaussians, cameras, *arguments[_TENSORS:], *results)
    return results


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS], output[2])
    ctx.options = inputs[_TENSORS:]
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_means2d: Tensor | None, grad_splats: Tensor | None, _: object) -> Any:
    *tensors, radii = ctx.saved_tensors
    wanted = ctx.needs_input_grad[: _VIEWMATS + 2]
    grads = project_backward(*tensors, *ctx.options, radii, grad_means2d, grad_splats, wanted)
    return *grads, None, None, None, None, None


project = operators.define(
    f"_project({_STAGE}) -> (Tensor means2d, Tensor splats, Tensor radii)",
    kernel=_project,
    fake=_empty_splats,
    setup=_setup,
    backward=_backward,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    """Those of the Gaussians' tensors, `viewmats` and `Ks`; None for one that is not wanted."""
    return tuple(
        [empty_like(arguments[i]) if want else None for i, want in enumerate(arguments[-1])]
    )


def _run_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    grads, radii, runs = _empty_gradients(*arguments), arguments[_ARGUMENTS], None
    grad_viewmats, grad_intrinsics = grads[_GAUSSIANS:]
    if grad_viewmats is not None or grad_intrinsics is not None:
        *images, count, _ = radii.shape
        runs = arguments[0].new_empty(*images, -(-count // _CAMERA_RUN), _CAMERA_FLOATS)
    gaussians, cameras = arguments[:_GAUSSIANS], arguments[_GAUSSIANS:_TENSORS]
    rest = arguments[_TENSORS:-1]
    native.run(_C.project_backward, radii, gaussians, cameras, *rest, grads[:_GAUSSIANS], runs)
    if runs is not None and grad_viewmats is not None:
        torch.sum(runs[..., :16], -2, out=grad_viewmats.flatten(-2))
    if runs is not None and grad_intrinsics is not None:
        torch.sum(runs[..., 16:], -2, out=grad_intrinsics.flatten(-2))
    return grads


project_backward = operators.define(
    f"_project_backward({_STAGE}, Tensor radii, Tensor? grad_means2d, Tensor? grad_splats,"
    f" bool[] wanted) -> ({', '.join(['Tensor?'] * (_GAUSSIANS + 2))})",
    kernel=_run_backward,
    fake=_empty_gradients,
)
