"""What is gathered from neighbours. An index of -1 stands for none, and gives zeros."""

import torch
from torch import Tensor

from ..._arguments import require_points
from ..._grouping import gather
from ..._runtime import (
    as_float,
    as_int,
    names_wrong_types,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
)
from .._neighbours import require_neighbours, sizes_of_both
from ._searching import ball_query, knn_query


def _rows_or_zeros(features: Tensor, indices: Tensor) -> Tensor:
    """`features[indices]`, with zeros for -1. The indices are known to be in range."""
    return gather(torch.nn.functional.pad(features, (0, 0, 1, 0)), indices + 1)


def _as_features(feat: Tensor, xyz: Tensor) -> Tensor:
    require_points("xyz", xyz)
    feat = as_float("feat", feat)
    require_rank("feat", feat, "N", "C")
    require_shape("feat", feat, len(xyz), feat.shape[1])
    require_same_device(xyz=xyz, feat=feat)
    return feat


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """The neighbours' features [M, k, C], led by their offsets from `new_xyz` if `with_xyz`."""
    feat = _as_features(feat, xyz)
    require_neighbours("idx", idx, feat, len(feat))
    grouped = _rows_or_zeros(feat, idx)
    if not with_xyz:
        return grouped
    centres = xyz if new_xyz is None else new_xyz
    require_points("new_xyz", centres)
    require_same_device(xyz=xyz, new_xyz=centres)
    require_shape("idx", idx, len(centres), idx.shape[1])
    offsets = (_rows_or_zeros(xyz, idx) - centres[:, None]) * (idx >= 0)[..., None]
    return torch.cat([offsets.to(grouped.dtype), grouped], 2)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """`input[idx]`, as [M, k, C]."""
    input = as_float("input", input)
    require_rank("input", input, "N", "C")
    require_neighbours("idx", idx, input, len(input))
    return _rows_or_zeros(input, idx)


@names_wrong_types
def knn_query_and_group(
    feat: Tensor, xyz: Tensor, offset: Tensor | None = None,
    new_xyz: Tensor | None = None, new_offset: Tensor | None = None,
    idx: Tensor | None = None, nsample: int | None = None, with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`grouping` of `idx`, and `idx`, which by default is that of `knn_query`."""
    if idx is None:
        if nsample is None or offset is None:
            raise TypeError("nsample, offset: expected both, unless idx is given")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


@names_wrong_types
def ball_query_and_group(
    feat: Tensor, xyz: Tensor, offset: Tensor | None = None,
    new_xyz: Tensor | None = None, new_offset: Tensor | None = None,
    idx: Tensor | None = None, max_radio: float | None = None, min_radio: float = 0,
    nsample: int | None = None, with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The same with `ball_query`. The radii are spelt as upstream spells them."""
    if idx is None:
        if nsample is None or offset is None or max_radio is None:
            raise TypeError("nsample, offset, max_radio: expected all, unless idx is given")
        idx, _ = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def _dilated_neighbours(
    nsample: int, dilation: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor
) -> Tensor:
    """Every (dilation + 1)th of the nearest points. A cloud with too few has shorter steps."""
    nsample, stride = as_int("nsample", nsample, 1), as_int("dilation", dilation) + 1
    sizes, new_sizes = sizes_of_both(xyz, offset, new_xyz, new_offset)
    searched = 1 + (nsample - 1) * stride
    indices, _ = knn_query(searched, xyz, offset, new_xyz, new_offset)
    strides = (sizes.clamp(1, searched) - 1).double() / max(nsample - 1, 1)
    columns = (strides[:, None] * torch.arange(nsample, device="cpu")).long()
    return indices.gather(1, columns.repeat_interleave(new_sizes, 0).to(indices.device))


@names_wrong_types
def query_and_group(
    nsample: int, xyz: Tensor, new_xyz: Tensor | None, feat: Tensor, idx: Tensor | None,
    offset: Tensor, new_offset: Tensor | None,
    dilation: int = 0, with_feat: bool = True, with_xyz: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    """`grouping` and `idx`, or without `with_feat` just `idx`. The search may be dilated."""
    if idx is None:
        if new_xyz is None or new_offset is None:
            new_xyz, new_offset = xyz, offset
        idx = _dilated_neighbours(nsample, dilation, xyz, offset, new_xyz, new_offset)
    return (grouping(idx, feat, xyz, new_xyz, with_xyz), idx) if with_feat else idx


@names_wrong_types
def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """For each point of `new_xyz`, its `k` nearest rows of `feat`, weighted by inverse distance."""
    require_tensors(new_xyz=new_xyz, new_offset=new_offset)
    feat = _as_features(feat, xyz)
    indices, distances = knn_query(as_int("k", k, 1), xyz, offset, new_xyz, new_offset)
    weights = torch.nn.functional.normalize((indices >= 0) / (distances + 1e-8), p=1, dim=1)
    return (_rows_or_zeros(feat, indices) * weights[..., None]).sum(1)


interpolation2 = interpolation
