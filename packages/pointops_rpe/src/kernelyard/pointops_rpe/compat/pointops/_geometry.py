"""Sampling, neighbours, and what is gathered from them."""

import torch
from torch import Tensor

from ..._arguments import sizes_from_ends
from ..._geometry import Neighbours, farthest_point_sample, knn
from ..._grouping import group, interpolate
from ..._runtime import as_int, names_wrong_types, require_rank, require_shape, require_tensors

furthestsampling = farthest_point_sample


@names_wrong_types
def knnquery(
    nsample: int, xyz: Tensor, new_xyz: Tensor | None, offset: Tensor, new_offset: Tensor | None
) -> Neighbours:
    """`knn` with upstream's order of arguments. Without `new_xyz`, `new_offset` is ignored."""
    if new_xyz is None:
        new_offset = None
    return knn(xyz, offset, as_int("nsample", nsample), new_xyz=new_xyz, new_offset=new_offset)


def _require_row_per_point(feat: Tensor, xyz: Tensor) -> None:
    require_tensors(feat=feat, xyz=xyz)
    require_rank("feat", feat, "N", "C")
    require_shape("feat", feat, len(xyz), feat.shape[1])


@names_wrong_types
def grouping(input: Tensor, idx: Tensor) -> Tensor:
    """input[idx]"""
    return group(input, idx)


@names_wrong_types
def queryandgroup(
    nsample: int, xyz: Tensor, new_xyz: Tensor | None, feat: Tensor, idx: Tensor | None,
    offset: Tensor, new_offset: Tensor | None, use_xyz: bool = True, return_indx: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    """The neighbours' features, led by their offsets from `new_xyz` if `use_xyz`."""
    _require_row_per_point(feat, xyz)
    if idx is None:
        idx = knnquery(nsample, xyz, new_xyz, offset, new_offset).indices
    grouped = group(feat, idx)
    if use_xyz:
        centres = xyz if new_xyz is None else new_xyz
        require_shape("idx", idx, len(centres), nsample)
        grouped = torch.cat([group(xyz, idx) - centres[:, None], grouped], 2)
    return (grouped, idx) if return_indx else grouped


@names_wrong_types
def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """For each point of `new_xyz`, its `k` nearest rows of `feat`, weighted by inverse distance."""
    _require_row_per_point(feat, xyz)
    return interpolate(feat, knnquery(k, xyz, new_xyz, offset, new_offset))


interpolation2 = interpolation


@names_wrong_types
def interpolation_v2(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """`interpolation` with the distances recomputed, so that the coordinates get gradients."""
    _require_row_per_point(feat, xyz)
    idx = knnquery(k, xyz, new_xyz, offset, new_offset).indices
    squares = (new_xyz[:, None] - group(xyz, idx)).square().sum(2)
    return interpolate(feat, Neighbours(idx, (squares + 1e-8).sqrt()))


@names_wrong_types
def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """input1[n] - input2[idx[n, s]]"""
    gathered = group(input2, idx)
    require_rank("idx", idx, "N", "nsample")
    require_shape("input1", input1, len(idx), *input2.shape[1:])
    return input1[:, None] - gathered


@names_wrong_types
def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """The sum over s of (input[idx[n, s], c] + position[n, s, c]) * weight[n, s, c mod w]."""
    require_tensors(input=input, weight=weight)
    require_rank("input", input, "N", "C")
    require_rank("weight", weight, "N", "nsample", "w")
    gathered = group(input, idx)
    require_shape("position", position, *gathered.shape)
    require_shape("weight", weight, *idx.shape, max(weight.shape[2], 1))
    channels = torch.arange(input.shape[1], device=weight.device) % weight.shape[2]
    return ((gathered + position) * weight.index_select(2, channels)).sum(1)


@names_wrong_types
def Divide2Patch(
    nsample: int, xyz: Tensor, offset: Tensor, return_offset: bool = False,
    anchor_scale: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    """The neighbours of one point in every `anchor_scale`, by default in every `nsample`."""
    require_tensors(xyz=xyz)
    divisor = as_int("anchor_scale" if anchor_scale else "nsample", anchor_scale or nsample, 1)
    new_offset = (sizes_from_ends("offset", offset, len(xyz)) // divisor).cumsum(0).int()
    anchors = group(xyz, furthestsampling(xyz, offset, new_offset))
    idx = knnquery(nsample, xyz, anchors, offset, new_offset).indices
    return (idx, new_offset) if return_offset else idx
