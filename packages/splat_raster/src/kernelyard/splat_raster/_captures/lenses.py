"""Removing a lens's distortion."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .colmap_library import require_pycolmap
from .fisheyes import Projection, equidistant_for
from .panoramas import faces_for
from .resampling import StandIn, pixel_rays
from .shots import FOUR_RADIAL_TERMS, PANORAMA, Lens, Size


class _Optics(NamedTuple):
    intrinsics: Tensor
    project: Callable[[Tensor], Tensor] | None
    """From rays [N, 3] to pixels [N, 2], if the lens distorts."""
    is_fisheye: bool = False


def _crop_inside(inside: Tensor) -> tuple[slice, slice]:
    """The rows and columns of a large rectangle in which the mask [H, W] is all true.

    It trims whichever edge has the smallest share inside, until every edge is wholly inside.
    """
    top, left = 0, 0
    bottom, right = inside.shape
    while top < bottom and left < right:
        box = inside[top:bottom, left:right]
        edges = {"top": box[0], "bottom": box[-1], "left": box[:, 0], "right": box[:, -1]}
        shares = {name: float(edge.float().mean()) for name, edge in edges.items()}
        worst = min(shares, key=lambda name: shares[name])
        if shares[worst] == 1:
            break
        if worst == "top":
            top += 1
        elif worst == "bottom":
            bottom -= 1
        elif worst == "left":
            left += 1
        else:
            right -= 1
    return slice(top, bottom), slice(left, right)


def _through_four_radial_terms(lens: Lens, rays: Tensor) -> Tensor:
    """Brown and Conrady's model, with OpenCV's order of the two tangential terms."""
    fx, fy, cx, cy, k1, k2, k3, k4, p1, p2 = lens.parameters
    x, y, _ = rays.unbind(1)
    r2 = x * x + y * y
    gain = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
    bent_x = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    bent_y = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
    return torch.stack([fx * bent_x + cx, fy * bent_y + cy], 1)


def _optics(lens: Lens) -> _Optics:
    if not lens.needs_pycolmap():
        fx, fy, cx, cy = lens.parameters[:4]
        intrinsics = torch.tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=torch.float64)
        distorts = lens.model == FOUR_RADIAL_TERMS
        return _Optics(intrinsics, partial(_through_four_radial_terms, lens) if distorts else None)

    pycolmap = require_pycolmap()
    if lens.model not in pycolmap.CameraModelId.__members__:
        raise ValueError(f"its camera's model, {lens.model!r:.40}, is not one of COLMAP's")
    camera = pycolmap.Camera(
        model=lens.model, width=lens.width, height=lens.height, params=lens.parameters
    )
    if not camera.verify_params() or camera.is_spherical():
        raise ValueError(f"its {lens.model} camera is not a perspective one, or lacks parameters")
    intrinsics = torch.tensor(camera.calibration_matrix())
    if camera.is_perspective_pinhole() and camera.is_undistorted():
        return _Optics(intrinsics, None)
    return _Optics(
        intrinsics,
        lambda rays: torch.tensor(camera.img_from_cam(rays.numpy())),
        is_fisheye=camera.is_perspective_fisheye() or lens.model == "EUCM",
    )


def _cropped_pinhole(intrinsics: Tensor, project: Projection, size: Size) -> StandIn:
    # Each of the pinhole's pixels has a ray, which the lens sends to a place in the photograph.
    rays = pixel_rays(intrinsics, *size)
    sources = project(rays.flatten(0, 1)).view(*rays.shape[:2], 2)
    rows, columns = _crop_inside((sources.abs() <= 1).all(2))
    intrinsics[:2, 2] -= torch.tensor([columns.start, rows.start])
    sources = sources[rows, columns].float()
    height, width, _ = sources.shape
    return StandIn(intrinsics.float(), width, height, sources)


def stand_ins_for(lens: Lens, size: Size, *, crop_fisheyes: bool) -> list[StandIn]:
    """The cameras for a lens's photographs at this size: one, or a panorama's six.

    They keep the lens's focal length, so that the picture's centre keeps its detail.
    """
    if lens.model == PANORAMA:
        return faces_for(lens, size)
    intrinsics, to_pixels, is_fisheye = _optics(lens)
    if not all(map(math.isfinite, lens.parameters)) or intrinsics.diag().min() <= 0:
        raise ValueError(f"its camera's parameters are not usable: {lens.parameters}")
    full_size = torch.tensor([lens.width, lens.height], dtype=torch.float64)
    intrinsics[:2] *= (torch.tensor(size) / full_size)[:, None]
    if to_pixels is None:
        return [StandIn(intrinsics.float(), *size, sources=None)]
    stand_in = equidistant_for if is_fisheye and not crop_fisheyes else _cropped_pinhole
    return [stand_in(intrinsics, lambda rays: 2 * to_pixels(rays) / full_size - 1, size)]
