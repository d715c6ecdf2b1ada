"""What the network is told of each point, and the voxels on which it attends."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._geometry import knn
from . import signals, terrain
from .spool import Points

_NEIGHBOURS = 16
_LONELY = 6  # a point with under three others within this many voxels is no part of the terrain
_FINE_HEIGHT = 0.1  # in voxels; heights count in proportion below it, and by their logarithm above
_GROUND_LEVELS = (0.25, 0.5, 1, 2, 3, 4, 6)  # soft steps in the height above the ground
_SHAPES = 11
WIDTH = signals.WIDTH + terrain.HEIGHTS + terrain.GROUNDS * len(_GROUND_LEVELS) + _SHAPES


class Cloud(NamedTuple):
    """Points for the network, among others that only tell of the terrain around them."""

    points: Points
    inner: Tensor
    """[M] the numbers of the points for the network."""


class Batch(NamedTuple):
    """The inner points of some clouds, one cloud after another."""

    features: Tensor
    """[M, WIDTH]"""
    voxels: Tensor
    """[M] the voxel of each point."""
    voxel_features: Tensor
    """[V, WIDTH] the mean of each voxel's points."""
    voxel_fullness: Tensor
    """[V, 1] from the number of its points."""
    voxel_xyz: Tensor
    """[V, 3] their mean place, from its cloud's least corner."""
    voxel_ends: Tensor
    """[B] on the CPU."""


def _compressed(lengths: Tensor) -> Tensor:
    return torch.asinh(lengths / _FINE_HEIGHT) / 3


def _shapes(xyz: Tensor, own_signals: Tensor, neighbours: Tensor) -> Tensor:
    """[M, _SHAPES] of each point's neighbourhood. None changes when the cloud turns about z."""
    x, y, z = (along[neighbours] - along[:, None] for along in xyz.T.contiguous())
    below, above = torch.aminmax(z, dim=1)
    centre = torch.stack([x.mean(1), y.mean(1), z.mean(1)], 1)
    x, y, z = x - centre[:, :1], y - centre[:, 1:2], z - centre[:, 2:]
    pairs = (x, x), (y, y), (z, z), (x, y), (x, z), (y, z)
    xx, yy, zz, xy, xz, yz = ((a * b).mean(1) for a, b in pairs)
    xx, yy, zz = xx + 1e-4, yy + 1e-4, zz + 1e-4  # keeps a line or a single point invertible
    spread = xx + yy + zz
    # For points near a plane with normal n, the covariance's adjugate over its trace is n n^T, and
    # its determinant over that trace is the variance along n. So no eigenvectors are needed.
    last_row = torch.stack([xy * yz - yy * xz, xy * xz - xx * yz, xx * yy - xy * xy], 1)
    trace = (yy * zz - yz * yz + xx * zz - xz * xz + last_row[:, 2]).maximum(1e-5 * spread**2)
    determinant = xz * last_row[:, 0] + yz * last_row[:, 1] + zz * last_row[:, 2]
    thickness = (determinant / trace).clamp(min=1e-4).sqrt()
    shapes = [
        _compressed(-below),
        _compressed(above),
        _compressed(-4 * (last_row * centre).sum(1) / trace),  # the height above the plane
        thickness.log() / 2 + 1,
        spread.log() / 2,
        3 * thickness / spread.sqrt(),
        4 * trace / spread**2,  # 0 for a line, and 1 for a disc
        (last_row[:, 2] / trace).clamp(0, 1),  # 0 for a wall, and 1 for a floor
        2 * zz / spread,
        own_signals[:, signals.INTENSITY][neighbours].mean(1),
        own_signals[:, signals.IS_LAST_RETURN][neighbours].mean(1),
    ]
    return torch.stack(shapes, 1)


def _cloud_of_each(sizes: Tensor, device: torch.device) -> Tensor:
    return torch.repeat_interleave(sizes.to(device), output_size=int(sizes.sum()))


def _in_voxels(xyz: Tensor, features: Tensor, sizes: Tensor) -> Batch:
    corners = xyz.floor()
    x, y, z = (corners - corners.amin(0)).long().unbind(1)
    clouds = _cloud_of_each(sizes, xyz.device)
    keys, order = (clouds << 48 | x << 32 | y << 16 | z).sort(stable=True)
    _, sorted_voxels, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    voxels = torch.empty_like(order).scatter_(0, order, sorted_voxels)
    # Unlike a sum by atomics this repeats to the bit, and sampling would magnify any difference.
    centres, means = (
        torch.segment_reduce(values[order], "mean", lengths=counts, unsafe=True)
        for values in (xyz, features)
    )
    ends = sorted_voxels[sizes.cumsum(0) - 1].cpu() + 1
    # Windows start at the batch's least corner, and a cloud should not depend on its batch.
    centres = torch.cat([part - part.amin(0) for part in centres.tensor_split(ends[:-1])])
    fullness = counts.to(means.dtype).log()[:, None] / 2
    return Batch(features, voxels, means, fullness, centres, ends)


def describe(clouds: Sequence[Cloud]) -> Batch:
    """Every cloud must have an inner point."""
    sizes = torch.tensor([len(cloud.points.xyz) for cloud in clouds], device="cpu")
    inner_sizes = torch.tensor([len(cloud.inner) for cloud in clouds], device="cpu")
    starts = (sizes.cumsum(0) - sizes).tolist()
    inner = torch.cat([cloud.inner + start for cloud, start in zip(clouds, starts, strict=True)])
    all_xyz = torch.cat([cloud.points.xyz for cloud in clouds])
    own_signals = torch.cat([cloud.points.signals[cloud.inner] for cloud in clouds])
    xyz = all_xyz[inner]

    neighbours = knn(xyz, inner_sizes.cumsum(0), _NEIGHBOURS)
    heights = terrain.heights(
        all_xyz,
        _cloud_of_each(sizes, xyz.device),
        len(clouds),
        of=inner,
        is_outlier=neighbours.distances[:, 3] > _LONELY,
    )
    above_ground = heights[:, : terrain.GROUNDS, None]
    levels = torch.tanh(3 * (above_ground / heights.new_tensor(_GROUND_LEVELS) - 1)).flatten(1)
    shapes = _shapes(xyz, own_signals, neighbours.indices.long())
    features = torch.cat([own_signals, _compressed(heights), levels, shapes], 1)
    return _in_voxels(xyz, features, inner_sizes)
