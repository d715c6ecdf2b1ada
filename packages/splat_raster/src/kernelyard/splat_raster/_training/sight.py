"""Where points fall in a camera's picture, and where its pixels look."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.fisheyes import equidistant_rays
from .._rendering.pictures import product
from .._scene import Cameras


class Sight(NamedTuple):
    """Of N points."""

    pixels: Tensor
    """[N, 2] as (x, y)."""
    depths: Tensor
    seen: Tensor


def sight_of(points: Tensor, camera: Cameras, *, margin: float = 0.0) -> Sight:
    """`margin` widens the picture on each side, by that share of its size."""
    local = product(points, camera.viewmats[:3, :3].T) + camera.viewmats[:3, 3]
    across, depths = local[:, :2], local[:, 2]
    if camera.model == "pinhole":
        across = across / depths[:, None]
    elif camera.model == "fisheye":
        angles = torch.atan2(across.norm(dim=1), depths)
        across = torch.nn.functional.normalize(across, dim=1) * angles[:, None]
    pixels = across * camera.Ks.diagonal()[:2] + camera.Ks[:2, 2]
    from_middle = (pixels / pixels.new_tensor([camera.width, camera.height]) - 0.5).abs()
    in_picture = (from_middle < 0.5 + margin).all(1)
    return Sight(pixels, depths, in_picture & (depths > camera.near) & (depths < camera.far))


def points_along(pixels: Tensor, distances: Tensor, camera: Cameras) -> Tensor:
    """The points [N, K, 3] at `distances` [N, K] along the rays of `pixels` [N, 2]."""
    across = (pixels - camera.Ks[:2, 2]) / camera.Ks.diagonal()[:2]
    starts, ahead = torch.zeros_like(across), torch.ones_like(across[:, :1])
    if camera.model == "ortho":
        starts, across = across, starts
    rays = equidistant_rays(across) if camera.model == "fisheye" else torch.cat([across, ahead], 1)
    directions = torch.nn.functional.normalize(rays, dim=1)
    local = directions[:, None] * distances[..., None]
    local[..., :2] += starts[:, None]
    return product(local - camera.viewmats[:3, 3], camera.viewmats[:3, :3])
