"""Fisheyes at their full angle, in the renderer's equidistant model."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .resampling import Pixels, StandIn, pixel_rays
from .shots import Size

# The renderer culls a Gaussian whose centre is 90 degrees off axis, though it reaches further in.
_MAX_ANGLE = math.radians(88)
_ANGLES_TRIED = 880
_MAX_GROWTH = 0.25  # past each edge of the photograph, as a share of its side

_DARKEST_LIT = 24  # of 255: past a sensor's noise and a JPEG's ripples
_RIM_SHARE = 0.02  # of a circle's radius, over which it fades out
_GLOW_SHARE = 0.1  # of the radius, over which light may spill past the circle
_MOST_LIT_OUTSIDE = 0.02  # as a share of the pixels further out than that

Projection = Callable[[Tensor], Tensor]  # from rays [N, 3] to the photograph's -1..1 [N, 2]


def equidistant_rays(offsets: Tensor) -> Tensor:
    """The directions [N, 3] of an equidistant picture's points [N, 2], in radians off axis."""
    angles = offsets.norm(dim=1, keepdim=True)
    return torch.cat([offsets * torch.sinc(angles / math.pi), angles.cos()], 1)


def _widest_angle(project: Projection) -> float:
    """Past the angles that it was fitted to, a lens's polynomial may turn back into the picture."""
    angles = torch.linspace(0, _MAX_ANGLE, _ANGLES_TRIED + 1, dtype=torch.float64)
    places = project(equidistant_rays(angles[:, None] * math.sqrt(0.5) * angles.new_ones(2)))
    rises = (places - places[0]).norm(dim=1).diff() > 0
    return float(angles[int(rises.cumprod(0).sum())])


def _span(is_used: Tensor) -> slice:
    used = is_used.nonzero()
    return slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 0)


def equidistant_for(intrinsics: Tensor, project: Projection, size: Size) -> StandIn:
    """The fisheye of the same focal length that shows all it can of photographs of this size."""
    margins = [round(_MAX_GROWTH * side) for side in size]
    width, height = (side + 2 * margin for side, margin in zip(size, margins, strict=True))
    intrinsics = intrinsics.clone()
    intrinsics[:2, 2] += torch.tensor(margins)

    offsets = pixel_rays(intrinsics, width, height)[..., :2]
    drawn = offsets.norm(dim=2) <= _widest_angle(project)
    sources = torch.full((height, width, 2), math.nan, dtype=torch.float32)
    if drawn.any():
        sources[drawn] = project(equidistant_rays(offsets[drawn])).float()
    covered = (sources.abs() <= 1).all(2)

    rows, columns = _span(covered.any(1)), _span(covered.any(0))
    intrinsics[:2, 2] -= torch.tensor([columns.start, rows.start])
    covered = covered[rows, columns].contiguous()
    sources = sources[rows, columns].nan_to_num(-1).clamp(-1, 1)
    height, width = covered.shape
    return StandIn(intrinsics.float(), width, height, sources, model="fisheye", covered=covered)


def without_dark_surround(pixels: Pixels, camera: StandIn) -> Pixels:
    """Masks the black around the circle that a lens casts, of which its calibration says nothing.

    Light must end at one radius in most directions, so a dark scene is not taken for a circle.
    """
    if pixels.alpha is not None or pixels.mask is None or camera.covered is None:
        return pixels  # a transparent picture's black is its background
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics.tolist()
    x = torch.arange(camera.width, dtype=torch.float32) + 0.5 - cx
    y = (torch.arange(camera.height, dtype=torch.float32) + 0.5 - cy) * min(fx / fy, 2)
    rings = torch.hypot(x, y[:, None]).long()
    is_lit = pixels.image.amax(2) >= _DARKEST_LIT
    totals = rings[camera.covered].bincount()
    lit = rings[camera.covered & is_lit].bincount(minlength=len(totals))

    radius = _span(2 * lit > totals).stop
    beyond = slice(math.ceil(radius * (1 + _GLOW_SHARE)), None)
    is_circle = lit[beyond].sum() <= _MOST_LIT_OUTSIDE * totals[beyond].sum()
    if not (0 < radius < len(totals) and is_circle):
        return pixels
    return pixels._replace(mask=pixels.mask & (rings < radius * (1 - _RIM_SHARE) - 1))
