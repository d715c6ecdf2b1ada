"""Features on the occupied cells of a batch of grids."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._runtime import (
    as_int,
    dtype_name,
    require_iterable,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
)


def as_three(name: str, value: Any, minimum: int) -> list[int]:
    """An integer for each axis, from one for all or from three."""
    given = list(value) if isinstance(value, (list, tuple)) else [value] * 3
    numbers = [as_int(name, each, minimum) for each in given]
    if len(numbers) != 3:
        raise ValueError(f"{name}: expected a size for each of 3 axes, got {len(numbers)}")
    return numbers


class SparseConvTensor:
    """`features` [N, C] at `indices` [N, 4], which are (cloud, x, y, z)."""

    def __init__(
        self, features: Tensor, indices: Tensor, spatial_shape: Sequence[int], batch_size: int
    ) -> None:
        require_tensors(features=features, indices=indices)
        require_rank("features", features, "N", "C")
        require_shape("indices", indices, len(features), 4)
        require_same_device(features=features, indices=indices)
        if indices.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"indices: expected dtype int32 or int64, got {dtype_name(indices)}")
        require_iterable("spatial_shape", spatial_shape, "three integers")
        self.features, self.indices = features, indices
        self.spatial_shape = as_three("spatial_shape", list(spatial_shape), minimum=1)
        self.batch_size = as_int("batch_size", batch_size)
        self.indice_dict: dict[Hashable, Any] = {}  # what layers have worked out about the cells

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor of other features, which shares the cells and what is known of them."""
        require_tensors(feature=feature)
        require_rank("feature", feature, "N", "C")
        require_shape("feature", feature, len(self.indices), feature.shape[1])
        other = copy.copy(self)
        other.features = feature
        return other
