"""A view and the Gaussians, as the compiled step takes them.

That step renders, compares and differentiates without autograd, which would cost the host more
than the kernels take. Its loss is `image_loss` over the pixels that the view's mask keeps, plus a
tenth of the mean error of alpha if the view has one.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import as_choice
from .._captures.capture import View
from .._ops import step
from .._ops.options import LENSES, ProjectionRules, as_dialect
from .._rendering.packed import BLUR
from .._runtime import as_number, empty_like
from .._types import GSPLAT
from .cloud import Fields

_DIALECT = as_dialect(GSPLAT)
_NO_TALLIES = step.Tallies()


@functools.lru_cache
def _rules(
    model: str, near: float, far: float, degree: int, antialiased: bool
) -> tuple[Sequence[float], Sequence[int]]:
    return ProjectionRules(
        near=as_number("near", near),
        far=as_number("far", far),
        lens=as_choice("model", model, *LENSES),
        degree=degree,
        blur=BLUR,
        min_radius=0,
        scale_factor=1,
        antialiased=antialiased,
        log_scales=True,
        logit_opacity=True,
        bare_compensation=False,
    ).for_schema()


def _in_projections_order(fields: Fields) -> tuple[Tensor | None, ...]:
    means, quats, scales, opacities, sh, sh_rest = fields
    covars = None
    return means, quats, scales, covars, opacities, sh, sh_rest


def photograph_of(
    view: View,
    device: torch.device,
    *,
    background: step.Colour,
    backdrop: step.Colour,
    shrink: int = 1,
) -> step.Photograph:
    """Call `view._let_go()` once it has been used."""
    alpha = None if view.alpha is None else view.alpha.to(device)
    mask = None if view.mask is None else view.mask.to(device).view(torch.uint8)
    return step.Photograph(view.image.to(device), alpha, mask, background, backdrop, shrink)


def lesson_of(
    values: Fields,
    view: View,
    photograph: step.Photograph,
    options: step.Options,
    *,
    antialiased: bool = False,
    exposure: step.Exposure | None = None,
    tallies: step.Tallies = _NO_TALLIES,
) -> step.Lesson:
    camera = view.camera
    return step.Lesson(
        _in_projections_order(values),
        (camera.viewmats, camera.Ks, None, None),
        *_rules(camera.model, camera.near, camera.far, values.degree, antialiased),
        _DIALECT,
        photograph,
        options,
        exposure,
        tallies,
    )


def gradients(
    lesson: step.Lesson, values: Fields, *, grad_viewmat: Tensor | None = None
) -> tuple[Tensor, Fields]:
    """The loss of a lesson about `values`, and its gradients. It fills in `grad_viewmat`."""
    grads = values.map(empty_like)
    return step.find_gradients(lesson, _in_projections_order(grads), grad_viewmat), grads
