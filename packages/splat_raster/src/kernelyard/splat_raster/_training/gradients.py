"""One view's loss and gradients. Autograd would cost the host more than these kernels take."""

from typing import NamedTuple

from torch import Tensor

from .._arguments import as_choice, as_dialect, image_size
from .._ops import draw, projection
from .._ops.loss import loss_and_gradient
from .._scene import Cameras
from .._types import GSPLAT
from .cloud import Fields

_DIALECT, _BLUR = as_dialect(GSPLAT), 0.3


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
    size = image_size(camera.width, camera.height)
    model = as_choice("model", camera.model, "pinhole", "ortho", "fisheye")
    stage = (
        *(values.means, values.quats, values.scales, None, values.opacities),
        *(values.sh, values.sh_rest if degree else None, camera.viewmats, camera.Ks, None, None),
        *(size, (camera.near, camera.far, _BLUR, 0.0, 1.0), (model, degree, 0, 1, 1, 0)),
    )
    means2d, packed, radii = projection.project(*stage)
    scene = means2d, packed, None, (projection.PACKED_COLOR, 3), background, size, _DIALECT
    image, _, transmittance, counts, *lists, _ = draw.draw(*scene, None, radii, False, None)
    loss, grad_image = loss_and_gradient(image, target, ssim_weight, True)
    grad_means2d, grad_packed, _, _ = draw.draw_backward(
        *scene, *lists, grad_image, None, transmittance, counts, False
    )
    wanted = [True, True, True, False, True, True, degree > 0, False, False]
    grads = projection.project_backward(*stage, radii, grad_means2d, grad_packed, wanted)
    named = zip(Fields._fields, (*grads[:3], *grads[4:7]), strict=True)
    fields = {name: grad for name, grad in named if grad is not None}
    return Gradients(loss, fields, grad_means2d, radii)
