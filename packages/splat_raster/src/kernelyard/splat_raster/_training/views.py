"""Checking views, and scoring a scene against them."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.capture import View
from .._rendering.loss import ssim
from .._rendering.pictures import picture
from .._runtime import dtype_name, require_shape, require_tensors
from .._scene import Cameras, Gaussians

_LEAST_ERROR = 1e-20  # a perfect picture scores 200 dB, not infinity
# Bytes over a tensor have its dtype. Over a Python number they would have torch's default one.
_WHITE = torch.tensor(255, dtype=torch.float32, device="cpu")


class Scores(NamedTuple):
    """How close renderings are to photographs, as means over the views. The PSNR is in dB."""

    psnr: float
    ssim: float


def _checked_view(name: str, view: View) -> View:
    camera = view.camera
    if not isinstance(camera, Cameras):
        raise TypeError(f"{name}.camera: expected Cameras, got {type(camera).__name__}")
    require_shape(f"{name}.image", view.image, camera.height, camera.width, 3)
    if view.image.dtype != torch.uint8:
        raise TypeError(f"{name}.image: expected dtype uint8, got {dtype_name(view.image)}")
    require_shape(f"{name}.camera.viewmats", camera.viewmats, 4, 4)
    require_shape(f"{name}.camera.Ks", camera.Ks, 3, 3)
    viewmat = camera.viewmats.detach().float().contiguous().clone()
    intrinsics = camera.Ks.detach().float().contiguous().clone()
    if not (viewmat.isfinite().all() and intrinsics.isfinite().all()):
        raise ValueError(f"{name}.camera: expected finite matrices")
    return View(view.name, view.image, camera._replace(viewmats=viewmat, Ks=intrinsics))


def checked_views(name: str, views: Sequence[View]) -> list[View]:
    """Checks the argument `name`. The views that it returns own float32 copies of the cameras."""
    if not isinstance(views, Sequence) or not all(isinstance(view, View) for view in views):
        raise TypeError(f"{name}: expected a sequence of Views")
    if not views:
        raise ValueError(f"{name}: expected at least one view")
    return [_checked_view(f"{name}[{number}]", view) for number, view in enumerate(views)]


def as_target(image: Tensor, device: torch.device) -> Tensor:
    """A view's bytes as floats in 0..1."""
    return image.to(device) / _WHITE


def evaluate(
    gaussians: Gaussians,
    views: Sequence[View],
    *,
    background: Sequence[float] = (0, 0, 0),
    antialiased: bool | None = None,
) -> Scores:
    """Renders each view on the Gaussians' device, and compares it with its photograph."""
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    require_tensors(means=gaussians.means)
    psnrs, ssims = [], []
    for view in checked_views("views", views):
        image = picture(gaussians, view.camera, background, antialiased)
        target = as_target(view.image, image.device)
        error = max(float((image - target).square().mean()), _LEAST_ERROR)
        psnrs.append(-10 * math.log10(error))
        ssims.append(float(ssim(image, target)))
    return Scores(psnr=statistics.fmean(psnrs), ssim=statistics.fmean(ssims))
