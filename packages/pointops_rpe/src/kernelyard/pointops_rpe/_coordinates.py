"""Brings float64 coordinates to the kernels' float32, without losing the digits that matter.

Survey coordinates run to millions of metres, where float32 steps by half a metre. Only offsets
within a cloud are ever used, so each cloud is moved by itself before it is rounded.
"""

import torch
from torch import Tensor

from ._arguments import require_points
from ._runtime import as_float

_VOTERS = 15  # the points of a cloud whose median is its centre


def as_coordinates(name: str, xyz: Tensor) -> Tensor:
    """Checked and detached coordinates, in float64 if they came so, and otherwise in float32."""
    require_points(name, xyz)
    xyz = as_float(name, xyz.detach().resolve_neg())
    return xyz if xyz.dtype == torch.float64 else xyz.float()


def cloud_centres(xyz: Tensor, sizes: Tensor) -> Tensor:
    """[B, 3] a place amid each cloud, which a stray point cannot pull away. `sizes` is on the host.

    It is finite, so that a coordinate that is not can still be blamed on its own row.
    """
    if not len(xyz):
        return xyz.new_zeros(len(sizes), 3)
    steps = sizes[:, None] * torch.arange(1, 2 * _VOTERS, 2, device="cpu") // (2 * _VOTERS)
    voters = ((sizes.cumsum(0) - sizes)[:, None] + steps).clamp(max=len(xyz) - 1)
    medians = xyz[voters.to(xyz.device)].sort(1).values[:, _VOTERS // 2]
    return medians.nan_to_num(nan=0, posinf=0, neginf=0)


def around(centres: Tensor, xyz: Tensor, sizes: Tensor) -> Tensor:
    """Each point's offset from the centre of its cloud, in float32."""
    origins = centres.repeat_interleave(sizes.to(xyz.device), 0, output_size=len(xyz))
    return (xyz - origins).float()


def centred(xyz: Tensor, sizes: Tensor) -> Tensor:
    """The points in float32. Those in float64 are first moved to their clouds' centres."""
    return around(cloud_centres(xyz, sizes), xyz, sizes) if xyz.dtype == torch.float64 else xyz


def closed_up(xyz: Tensor, sizes: Tensor, period: float) -> Tensor:
    """The points in float32, each in its own place on a grid from the batch's least corner.

    Points in float64 are moved by whole periods of the grid: each cloud to the origin, and across
    any gap within a cloud until one empty cell is left of it. Points of a cloud that were in the
    same or in adjacent cells keep their offsets, and no others come to be so.
    """
    if xyz.dtype != torch.float64 or not len(xyz):
        return xyz.float()
    # Remainders are exact, whereas subtracting a stray corner would round every point.
    remainders = xyz.remainder(period)
    phase = xyz.amin(0).remainder(period)
    within = (remainders - phase).remainder(period)
    cells = ((xyz - within - phase) / period).round()

    sizes = sizes.to(xyz.device)
    clouds = torch.repeat_interleave(sizes, output_size=len(xyz))
    by_cell = cells.argsort(0)
    order = by_cell.gather(0, clouds[by_cell].argsort(dim=0, stable=True))
    sorted_cells = cells.gather(0, order)
    steps = sorted_cells.diff(dim=0, prepend=sorted_cells[:1]).clamp(0, 2).nan_to_num().long()
    places = steps.cumsum(0)
    places = places - places[(sizes.cumsum(0) - sizes)[clouds]]
    new_cells = torch.empty_like(places).scatter_(0, order, places)
    return (within + new_cells.double() * period).float()
