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
from .._runtime import dtype_name, require_shape
from .._scene import Cameras, Gaussians


class Scores(NamedTuple):
    """Means over views."""

    psnr: float
    ssim: float


def checked_views(name: str, views: Sequence[View]) -> list[View]:
    if not isinstance(views, Sequence) or not all(isinstance(view, View) for view in views):
        raise TypeError(f"{name}: expected a sequence of Views")
    if not views:
        raise ValueError(f"{name}: expected at least one view")
    checked = []
    for number, (title, image, camera) in enumerate(views):
        at = f"{name}[{number}]"
        if not isinstance(camera, Cameras):
            raise TypeError(f"{at}.camera: expected Cameras, got {type(camera).__name__}")
        require_shape(f"{at}.image", image, camera.height, camera.width, 3)
        if image.dtype != torch.uint8:
            raise TypeError(f"{at}.image: expected dtype uint8, got {dtype_name(image)}")
        require_shape(f"{at}.camera.viewmats", camera.viewmats, 4, 4)
        require_shape(f"{at}.camera.Ks", camera.Ks, 3, 3)
        viewmat, intrinsics = (x.detach().float().contiguous().clone() for x in camera[:2])
        if not (viewmat.isfinite().all() and intrinsics.isfinite().all()):
            raise ValueError(f"{at}.camera: expected finite matrices")
        checked.append(View(title, image, camera._replace(viewmats=viewmat, Ks=intrinsics)))
    return checked


def as_target(image: Tensor, device: torch.device) -> Tensor:
    return image.to(device) / 255


def evaluate(
    gaussians: Gaussians,
    views: Sequence[View],
    *,
    background: Sequence[float] = (0, 0, 0),
    antialiased: bool = False,
) -> Scores:
    """Renders each view on the Gaussians' device, and compares it with its photograph."""
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    scores = []
    for view in checked_views("views", views):
        image = picture(gaussians, view.camera, background, antialiased)
        target = as_target(view.image, image.device)
        error = max(float((image - target).square().mean()), 1e-20)
        scores.append((-10 * math.log10(error), float(ssim(image, target))))
    return Scores(*map(statistics.fmean, zip(*scores, strict=True)))
