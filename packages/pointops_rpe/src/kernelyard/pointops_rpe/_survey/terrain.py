"""Each point's height above the lowest points around it, at many scales.

The lowest point of each voxel's column makes a raster. Its erosion by a square is the local
minimum. Its opening follows slopes, and removes whatever is narrower than the square. A cell that
no opening lowers by much is taken for ground, as in the simple morphological filter (SMRF).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

_RADII = (1, 2, 4, 8, 16, 32)  # of the squares, in voxels; each doubles the one before
# An opening may lower the ground by a slope times its radius, and by the roughness. The first slope
# cuts off hills and the second keeps low roofs, so the network is given the ground by each.
_GROUND_SLOPES = (0.15, 0.3)
_GROUND_ROUGHNESS = 0.1
GROUNDS = len(_GROUND_SLOPES)
_SLOPE_STEP = 2  # the ground's slope is measured between cells this far to either side
_DOWNHILL = 0.25  # on a slope, a cell's lowest point lies about this far from its centre
HEIGHTS = 2 * len(_RADII) + GROUNDS + 3


def _with_neighbours(
    raster: Tensor, step: int, combine: Callable[[Tensor, Tensor], Tensor], outside: float
) -> Tensor:
    """Combines each cell of [..., X, Y] with the eight that lie `step` cells from it."""
    wide = pad(raster, [step] * 4, value=outside)
    for axis in (-2, -1):
        size = raster.shape[axis]
        before, here, after = (wide.narrow(axis, n * step, size) for n in range(3))
        wide = combine(combine(before, after), here)
    return wide


def _steps(radius: int) -> list[int]:
    """Steps for `_with_neighbours` that together cover a square of this radius."""
    return [1, *(smaller for smaller in _RADII if smaller < radius)]


def _filled(lowest: Tensor, is_ground: Tensor) -> Tensor:
    """The ground, with each gap filled by the mean of the nearest ground around it."""
    sums = torch.stack([lowest.where(is_ground, 0), is_ground.to(lowest.dtype)])
    ground = torch.full_like(sums[0], math.nan)
    for step in _steps(_RADII[-1]):
        sums = _with_neighbours(sums, step, torch.add, 0)
        ground = ground.where(~ground.isnan(), sums[0] / sums[1])
    return ground


def _slopes(ground: Tensor) -> Tensor:
    """[..., X, Y, 2] along x and y. A wall counts as no steeper than 1."""
    wide = pad(ground, [_SLOPE_STEP] * 4, value=math.nan)
    inner, ahead, behind = (
        slice(_SLOPE_STEP, -_SLOPE_STEP),
        slice(2 * _SLOPE_STEP, None),
        slice(-2 * _SLOPE_STEP),
    )
    rises = [
        wide[..., ahead, inner] - wide[..., behind, inner],
        wide[..., inner, ahead] - wide[..., inner, behind],
    ]
    return (torch.stack(rises, -1) / (2 * _SLOPE_STEP)).nan_to_num(0).clamp(-1, 1)


def heights(
    xyz: Tensor, clouds: Tensor, cloud_count: int, *, of: Tensor, is_outlier: Tensor
) -> Tensor:
    """[len(of), HEIGHTS] for the points that `of` numbers.

    The first GROUNDS are above the likely ground, and the last is how far that rises in a voxel.

    Args:
        xyz: [N, 3] in voxels.
        clouds: [N] the cloud of each point.
        is_outlier: [len(of)] marks points that the rasters should leave out.
    """
    x, y = (xyz[:, :2] - xyz[:, :2].amin(0).floor()).long().unbind(1)
    size_x, size_y = (torch.stack([x.max(), y.max()]) + 1).tolist()
    cells = (clouds * size_x + x) * size_y + y
    z = xyz[:, 2].index_put((of,), xyz[of, 2].masked_fill(is_outlier, math.nan))

    def extreme(reduction: str, empty: float) -> Tensor:
        raster = z.new_full([cloud_count * size_x * size_y], empty)
        raster.scatter_reduce_(0, cells, z.nan_to_num(empty, empty, empty), reduction)
        return raster.view(cloud_count, size_x, size_y)

    lowest, highest = extreme("amin", math.inf), extreme("amax", -math.inf)
    ground_slopes = lowest.new_tensor(_GROUND_SLOPES).view(-1, 1, 1, 1)
    is_ground = lowest.isfinite().repeat(GROUNDS, 1, 1, 1)
    surfaces = [lowest, highest]
    eroded = opened = lowest
    for radius in _RADII:
        eroded = _with_neighbours(eroded, _steps(radius)[-1], torch.minimum, math.inf)
        if radius == 1:
            is_beyond_points = eroded.isinf()
        # A square that hangs over the tile's edge would fit on any roof there.
        finer, opened = opened, eroded.masked_fill(is_beyond_points, -math.inf)
        for step in _steps(radius):
            opened = _with_neighbours(opened, step, torch.maximum, -math.inf)
        is_ground &= finer - opened <= _GROUND_ROUGHNESS + ground_slopes * radius
        surfaces += [eroded, opened]

    grounds, points, own_cells = _filled(lowest, is_ground), xyz[of], cells[of]
    slopes = _slopes(grounds).flatten(1, 3)[:, own_cells]
    from_centre = points[:, :2] - points[:, :2].floor() - 0.5
    rises = (slopes * from_centre + _DOWNHILL * slopes.abs()).sum(2)
    above = points[:, 2:] - torch.stack([*grounds, *surfaces], -1).flatten(0, 2)[own_cells]
    above[:, :GROUNDS] -= rises.T
    return torch.cat([above.nan_to_num(0, 0, 0), slopes[-1].norm(dim=1, keepdim=True)], 1)
