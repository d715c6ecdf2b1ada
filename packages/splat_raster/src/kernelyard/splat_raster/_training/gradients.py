"""One view's loss and gradients.

It calls the renderer's stages and their backward passes itself, because autograd would cost the
host more than the kernels take on a small scene.
"""

from typing import NamedTuple

from torch import Tensor

from .._ops.loss import loss_and_gradient
from .._ops.options import as_dialect
from .._rendering.packed import draw_packed, project_packed
from .._scene import Cameras
from .._types import GSPLAT
from .cloud import Fields

_DIALECT = as_dialect(GSPLAT)


class Gradients(NamedTuple):
    loss: Tensor
    fields: dict[str, Tensor]
    """By the parameter's name in `Fields`. At degree 0 there is none for `sh_rest`."""
    means2d: Tensor
    radii: Tensor


def gradients(
    values: Fields, degree: int, camera: Cameras, target: Tensor, background: Tensor | None,
    ssim_weight: float,
) -> Gradients:  # fmt: skip
    """What `render`, `image_loss` and `backward` would give."""
    splats = project_packed(values.gaussians(), camera, sh_degree=degree)
    drawing = draw_packed(splats, _DIALECT, background=background)
    with_gradient = True
    loss, grad_image = loss_and_gradient(drawing.image, target, ssim_weight, with_gradient)
    grad_means2d, grad_packed = drawing.gradients(grad_image)
    wanted = {"means", "quats", "scales", "opacities", "sh"}
    if degree:
        wanted.add("sh_rest")
    fields = splats.gradients(grad_means2d, grad_packed, wanted)
    return Gradients(loss=loss, fields=fields, means2d=grad_means2d, radii=splats.radii)
