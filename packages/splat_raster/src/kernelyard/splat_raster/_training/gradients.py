"""One view's loss and gradients.

It calls the renderer's stages and their backward passes itself, because autograd would cost the
host more than the kernels take on a small scene.
"""

from typing import NamedTuple

from torch import Tensor

from .._ops.loss import loss_and_gradient
from .._ops.options import PACKED_COLOR, PACKED_DEPTH, as_dialect
from .._rendering.packed import draw_packed, project_packed
from .._types import GSPLAT
from .cloud import Fields
from .targets import Target

_DIALECT = as_dialect(GSPLAT)
_ALPHA_WEIGHT = 0.1
_LEAST_SHARE = 0.05  # a view that is masked but for a few pixels must not outweigh the others


class Wanted(NamedTuple):
    """The results that cost extra, and so are made only on request."""

    absgrad: bool = False
    blame: bool = False
    viewmat: bool = False


class Gradients(NamedTuple):
    loss: Tensor
    fields: dict[str, Tensor]
    """By the parameter's name in `Fields`. At degree 0 there is none for `sh_rest`."""
    means2d: Tensor
    radii: Tensor
    absgrad: Tensor | None
    """As `means2d`, but summed over the pixels without their signs."""
    blame: Tensor | None
    """[N]: the pixels' errors, summed with the weights that a Gaussian is blended with."""
    viewmat: Tensor | None
    log_gains: Tensor | None


def _compare(
    image: Tensor, alphas: Tensor, target: Target, ssim_weight: float
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The loss, and its gradients in the image and in the alphas."""
    with_gradient, mask, photograph = True, target.mask, target.image
    if mask is not None:
        image, photograph = image * mask, photograph * mask
    loss, grad_image = loss_and_gradient(image, photograph, ssim_weight, with_gradient)

    grad_alphas = None
    if target.alpha is not None:
        excess = alphas - target.alpha if mask is None else (alphas - target.alpha) * mask
        loss += _ALPHA_WEIGHT * excess.abs().mean()
        grad_alphas = excess.sign_().mul_(_ALPHA_WEIGHT / excess.numel())

    if mask is not None:  # masked pixels have added nothing, so this averages over the others
        share = mask.mean().clamp(min=_LEAST_SHARE)
        loss /= share
        grad_image *= mask / share
        if grad_alphas is not None:
            grad_alphas /= share
    return loss, grad_image, grad_alphas


def gradients(
    values: Fields,
    target: Target,
    *,
    degree: int,
    ssim_weight: float,
    antialiased: bool = False,
    log_gains: Tensor | None = None,
    wanted: Wanted = Wanted(),  # noqa: B008  # it is immutable
) -> Gradients:
    """What `render`, `image_loss` and `backward` would give, with the target's mask and alpha.

    `log_gains` [3] are the photograph's exposure, which is applied to the rendered Gaussians.
    """
    splats = project_packed(
        values.gaussians(), target.camera, sh_degree=degree, antialiased=antialiased
    )
    colors = slice(PACKED_COLOR, PACKED_DEPTH)
    if log_gains is not None:  # on the Gaussians, since the background has no exposure
        splats.packed[:, colors] *= log_gains.exp()
    drawing = draw_packed(splats, _DIALECT, background=target.background)
    loss, grad_image, grad_alphas = _compare(drawing.image, drawing.alphas, target, ssim_weight)
    grad_means2d, grad_packed, absgrad = drawing.gradients(
        grad_image, grad_alphas=grad_alphas, with_absgrad=wanted.absgrad
    )

    blame = None
    if wanted.blame:  # with the errors as the image's gradient, it is the colours' gradient
        errors = (drawing.image - target.image).abs_()
        errors = errors if target.mask is None else errors * target.mask
        blame = drawing.gradients(errors)[1][:, colors].sum(1)

    grad_log_gains = None
    if log_gains is not None:
        products = grad_packed[:, colors] * splats.packed[:, colors]
        grad_log_gains = products.where(splats.radii[:, :1] > 0, 0).sum(0)
        grad_packed[:, colors] *= log_gains.exp()

    names = {"means", "quats", "scales", "opacities", "sh"}
    if degree:
        names.add("sh_rest")
    if wanted.viewmat:
        names.add("viewmats")
    fields = splats.gradients(grad_means2d, grad_packed, names)
    grad_viewmat = fields.pop("viewmats", None)
    return Gradients(
        loss, fields, grad_means2d, splats.radii, absgrad, blame, grad_viewmat, grad_log_gains
    )
