"""Scoring a scene against views."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import as_colour
from .._captures.capture import View
from .._rendering.loss import image_loss, ssim
from .._rendering.pictures import camera_for, picture, product
from .._rendering.render import render
from .._runtime import require_tensors
from .._scene import Cameras, Gaussians
from .corrections import corrected_pose
from .views import Scores, checked_views

_LEAST_ERROR = 1e-20  # a perfect picture scores 200 dB, not infinity
_POSE_STEPS = 60
_POSE_RATES = 1e-3, 3e-5  # the first and the last, in radians or in the scene's distances


class _Target(NamedTuple):
    """A view in floats, on the scene's device."""

    camera: Cameras
    image: Tensor
    background: Tensor
    mask: Tensor | None
    """[H, W, 1]: 1 for a pixel that counts, and otherwise 0."""


def _target_of(view: View, camera: Cameras, background: Sequence[float]) -> _Target:
    device = camera.viewmats.device
    target = _Target(
        camera._replace(viewmats=camera.viewmats.clone(), Ks=camera.Ks.clone()),
        view.image.to(device).float() / 255,
        torch.tensor(as_colour(background), dtype=torch.float32, device=device),
        None if view.mask is None else view.mask.to(device)[..., None].float(),
    )
    view._let_go()
    return target


def _masked(image: Tensor, target: _Target) -> Tensor:
    return image if target.mask is None else image * target.mask


def _with_fitted_colors(image: Tensor, target: _Target) -> Tensor:
    """The affine map of the image's colours that is nearest to the photograph's."""
    colors = torch.nn.functional.pad(image, (0, 1), value=1).double()
    counted = _masked(colors, target).flatten(0, 1).cpu()
    wanted = target.image.flatten(0, 1).cpu().double()
    mapping = (counted.T @ counted).pinverse() @ (counted.T @ wanted)
    return (colors.cpu() @ mapping).to(image).clamp(0, 1)


@torch.inference_mode(False)
@torch.enable_grad()
def _fitted_camera(gaussians: Gaussians, target: _Target, antialiased: bool | None) -> Cameras:
    """The pose near the target's own from which the scene looks most like the photograph."""
    constants: dict[str, Any] = {
        name: x.detach().clone() for name, x in gaussians._asdict().items() if torch.is_tensor(x)
    }
    gaussians = gaussians._replace(**constants)
    camera, photograph = target.camera, _masked(target.image, target)
    in_camera = product(gaussians.means, camera.viewmats[:3, :3].T) + camera.viewmats[:3, 3]
    distance = float(in_camera.norm(dim=1).nanmedian().nan_to_num(1))

    error = photograph.new_zeros(6, requires_grad=True)
    optimizer, (first_rate, last_rate) = torch.optim.Adam([error]), _POSE_RATES
    best, least_loss = camera, math.inf
    for step in range(_POSE_STEPS):
        tried = camera._replace(viewmats=corrected_pose(camera.viewmats, error, distance))
        image = render(gaussians, tried, background=target.background, antialiased=antialiased)
        loss = image_loss(_masked(image.colors, target), photograph)
        if loss.item() < least_loss:
            best, least_loss = tried._replace(viewmats=tried.viewmats.detach()), loss.item()
        (error.grad,) = torch.autograd.grad(loss, error)
        rate = first_rate * (last_rate / first_rate) ** (step / _POSE_STEPS)
        optimizer.param_groups[0]["lr"] = rate
        with torch.device("cpu"):  # torch 2.4's Adam counts its steps on the default device
            optimizer.step()
    return best


def _scores_of(image: Tensor, target: _Target, share: float) -> Scores:
    """`share` of the pixels count. The others are black in both pictures, and so are perfect."""
    image, photograph = _masked(image, target), _masked(target.image, target)
    error = max(float((image - photograph).square().mean()) / share, _LEAST_ERROR)
    similarity = float(ssim(image, photograph))
    if target.mask is not None:
        similarity = max(1 - (1 - similarity) / share, -1)
    return Scores(psnr=-10 * math.log10(error), ssim=similarity)


def evaluate(
    gaussians: Gaussians,
    views: Sequence[View],
    *,
    background: Sequence[float] = (0, 0, 0),
    antialiased: bool | None = None,
    fit_colors: bool = False,
    fit_poses: bool = False,
) -> Scores:
    """Renders each view on the Gaussians' device, and compares the pixels that its mask keeps.

    The last two options take something from the photograph that is scored, so say so beside a
    score that uses them.

    Args:
        antialiased: by default, as the scene is marked.
        fit_colors: whether to give each rendering the photograph's exposure and white balance.
        fit_poses: whether to correct each view's pose by a little, to fit the scene.
    """
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    require_tensors(means=gaussians.means)
    device, scores = gaussians.means.device, []
    for view in checked_views("views", views):
        share = 1 if view.mask is None else int(view.mask.count_nonzero()) / view.mask.numel()
        if not share:
            continue
        camera = camera_for(gaussians, view.camera, view.origin).to(device)
        with torch.inference_mode(False):  # fitting a pose keeps these for its backward pass
            target = _target_of(view, camera, background)
        if fit_poses:
            camera = _fitted_camera(gaussians, target, antialiased)
        image = picture(gaussians, camera, background, antialiased)
        if fit_colors:
            image = _with_fitted_colors(image, target)
        scores.append(_scores_of(image, target, share))
    if not scores:
        raise ValueError("views: their masks leave no pixel to score")
    return Scores(*map(statistics.fmean, zip(*scores, strict=True)))
