"""What is gathered from neighbours, and the softmax within groups."""

import torch
from torch import Tensor

from ._arguments import INDEX_LIMIT, as_indices
from ._geometry import Neighbours
from ._runtime import (
    as_int,
    dtype_name,
    names_wrong_types,
    require_rank,
    require_same_device,
    require_tensors,
)


def gather(features: Tensor, rows: Tensor) -> Tensor:
    """`group` for rows that are known to be in range. It skips the check, which waits for a GPU."""
    return features.index_select(0, rows.flatten()).view(*rows.shape, *features.shape[1:])


def by_inverse_distance(gathered: Tensor, distances: Tensor) -> Tensor:
    """Averages each point's neighbours [M, k, C], weighted by their inverse `distances` [M, k]."""
    weights = 1 / (distances + 1e-8)
    return (gathered * (weights / weights.sum(1, keepdim=True))[..., None]).sum(1)


def group(features: Tensor, indices: Tensor) -> Tensor:
    """`features[indices]`, but a negative index is an error like any other out of range."""
    require_tensors(features=features)
    require_same_device(features=features, indices=indices)
    if not features.dim():
        raise ValueError("features: expected shape [N, ...], got []")
    return gather(features, as_indices("indices", indices, len(features)))


@names_wrong_types
def interpolate(features: Tensor, neighbours: Neighbours) -> Tensor:
    """Averages the neighbours' rows of `features` [N, C], weighted by their inverse distances."""
    require_tensors(features=features)
    require_rank("features", features, "N", "C")
    indices, distances = neighbours
    return by_inverse_distance(group(features, indices), distances)


@names_wrong_types
def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None
) -> Tensor:
    """The softmax along `dim` within each group of entries that share a value of `index` [M]."""
    require_tensors(src=src, index=index)
    require_same_device(src=src, index=index)
    if not src.is_floating_point():
        raise TypeError(f"src: expected a floating-point dtype, got {dtype_name(src)}")
    values = src.movedim(dim, 0).to(torch.promote_types(src.dtype, torch.float32))
    if index.shape != values.shape[:1]:
        raise ValueError(f"index: expected shape [{len(values)}], got {list(index.shape)}")
    limit = INDEX_LIMIT if dim_size is None else as_int("dim_size", dim_size)
    groups = as_indices("index", index, limit).long()
    num_groups = int(groups.max()) + 1 if len(groups) else 0
    zeros = values.new_zeros(num_groups, *values.shape[1:])
    # Each group's maximum is subtracted, so that no power overflows.
    group_of_entry = groups.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    maxima = zeros.scatter_reduce(0, group_of_entry, values.detach(), "amax", include_self=False)
    powers = (values - maxima[groups]).exp()
    sums = zeros.index_add(0, groups, powers)
    return (powers / sums.index_select(0, groups)).movedim(0, dim).to(src.dtype)
