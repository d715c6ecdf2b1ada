"""Checking the views that a scene is trained on or scored against."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.capture import View, pictures_of
from .._runtime import dtype_name, require_shape
from .._scene import Cameras, as_origin

_UPLOADS = 4  # at once; one thread cannot copy pictures as fast as a GPU takes them


class Scores(NamedTuple):  # pickles name it by this module
    """How close renderings are to photographs, as means over the views.

    Attributes:
        psnr: the peak signal-to-noise ratio, in dB.
        ssim: the structural similarity, which is 1 for equal pictures.
    """

    psnr: float
    ssim: float


def _require_picture(name: str, picture: Tensor, dtype: torch.dtype, *shape: int) -> None:
    require_shape(name, picture, *shape)
    if picture.dtype != dtype:
        wanted = str(dtype).removeprefix("torch.")
        raise TypeError(f"{name}: expected dtype {wanted}, got {dtype_name(picture)}")


def _checked_view(name: str, view: View) -> View:
    camera = view.camera
    if not isinstance(camera, Cameras):
        raise TypeError(f"{name}.camera: expected Cameras, got {type(camera).__name__}")
    size = camera.height, camera.width
    _require_picture(f"{name}.image", view.image, torch.uint8, *size, 3)
    if view.alpha is not None:
        _require_picture(f"{name}.alpha", view.alpha, torch.uint8, *size)
    if view.mask is not None:
        _require_picture(f"{name}.mask", view.mask, torch.bool, *size)
    require_shape(f"{name}.camera.viewmats", camera.viewmats, 4, 4)
    require_shape(f"{name}.camera.Ks", camera.Ks, 3, 3)
    # A pose far from zero needs its float64 until it has been measured from somewhere nearer.
    precision = torch.float64 if camera.viewmats.dtype == torch.float64 else torch.float32
    viewmat = camera.viewmats.detach().to(precision).contiguous().clone()
    intrinsics = camera.Ks.detach().float().contiguous().clone()
    if not (viewmat.float().isfinite().all() and intrinsics.isfinite().all()):
        raise ValueError(f"{name}.camera: expected finite matrices")
    camera = camera._replace(viewmats=viewmat, Ks=intrinsics)
    return view._replace(camera=camera, origin=as_origin(view.origin))


def checked_views(name: str, views: Sequence[View]) -> list[View]:
    """Checks the argument `name`. The views that it returns own copies of the cameras."""
    if not isinstance(views, Sequence) or not all(isinstance(view, View) for view in views):
        raise TypeError(f"{name}: expected a sequence of Views")
    if not views:
        raise ValueError(f"{name}: expected at least one view")
    return [_checked_view(f"{name}[{number}]", view) for number, view in enumerate(views)]


def sample_of(views: Sequence[View], most: int) -> Sequence[View]:
    """At most so many of the views, evenly spaced."""
    return views[:: math.ceil(len(views) / most)] if views else views


def on_device(views: Sequence[View], device: torch.device) -> list[View]:
    """Moves the cameras, and the pictures unless they need a quarter of the GPU's free memory."""
    pictures_fit = True
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device.index)
        needed = sum(picture.numel() for view in views for picture in pictures_of(view).values())
        pictures_fit = 4 * needed < free_bytes

    def moved(view: View) -> View:
        pictures = pictures_of(view) if pictures_fit else {}
        result = view._replace(
            camera=view.camera.to(device), **{name: x.to(device) for name, x in pictures.items()}
        )
        view._let_go()
        return result

    if device.type == "cpu":
        return [moved(view) for view in views]
    with ThreadPoolExecutor(_UPLOADS) as pool:
        return list(pool.map(moved, views))
