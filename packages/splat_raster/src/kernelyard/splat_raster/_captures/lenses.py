"""Removing a lens's distortion."""

import math
from typing import NamedTuple

import pycolmap
import torch
from torch import Tensor

from .shots import Lens, Size


class Pinhole(NamedTuple):
    intrinsics: Tensor
    sources: Tensor | None  # for each of its pixels, a place in the photograph, from -1 to 1


def _largest_inside(inside: Tensor) -> tuple[slice, slice]:
    """Trims whichever side has the largest share outside, until none has any."""
    top, left, (bottom, right) = 0, 0, inside.shape
    while top < bottom and left < right:
        box = inside[top:bottom, left:right]
        shares = [float(side.float().mean()) for side in (box[0], box[-1], box[:, 0], box[:, -1])]
        if min(shares) == 1:
            break
        side = shares.index(min(shares))
        top, bottom = top + (side == 0), bottom - (side == 1)
        left, right = left + (side == 2), right - (side == 3)
    return slice(top, bottom), slice(left, right)


def pinhole_for(lens: Lens, size: Size) -> Pinhole:
    """It keeps the lens's focal length, so that the picture's centre keeps its detail."""
    camera = pycolmap.Camera(
        model=lens.model, width=lens.width, height=lens.height, params=lens.parameters
    )
    if not camera.verify_params() or camera.is_spherical():
        raise ValueError(f"its {lens.model} camera is not a perspective one, or lacks parameters")
    intrinsics = torch.tensor(camera.calibration_matrix())
    if not all(map(math.isfinite, lens.parameters)) or intrinsics.diag().min() <= 0:
        raise ValueError(f"its camera's parameters are not usable: {lens.parameters}")
    whole = torch.tensor([lens.width, lens.height], dtype=torch.float64)
    intrinsics[:2] *= (torch.tensor(size) / whole)[:, None]
    if camera.is_perspective_pinhole() and camera.is_undistorted():
        return Pinhole(intrinsics.float(), None)
    x, y = torch.meshgrid(*(torch.arange(n).double() + 0.5 for n in size), indexing="xy")
    rays = torch.stack([x, y, torch.ones_like(x)], 2) @ intrinsics.inverse().T
    places = torch.tensor(camera.img_from_cam(rays.flatten(0, 1).numpy())).view(*x.shape, 2)
    sources = 2 * places / whole - 1
    rows, columns = _largest_inside((sources.abs() <= 1).all(2))
    intrinsics[:2, 2] -= torch.tensor([columns.start, rows.start])
    return Pinhole(intrinsics.float(), sources[None, rows, columns].float())
