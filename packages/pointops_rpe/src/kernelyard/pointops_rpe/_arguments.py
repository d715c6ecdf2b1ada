"""Checks on coordinates, batches and indices, for the functions that are written in PyTorch."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from ._runtime import (
    as_int32,
    as_number,
    dtype_name,
    eager,
    first_outside,
    require_rank,
    require_tensors,
)

INDEX_LIMIT = 2**31 - 1  # for indices that no size bounds; `as_int32` saturates at this value


def as_positive(name: str, value: float) -> float:
    number = as_number(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name}: expected a positive number, got {number}")
    return number


def require_points(name: str, xyz: Tensor) -> None:
    require_tensors(**{name: xyz})
    if xyz.dim() != 2 or xyz.shape[1] != 3:
        raise ValueError(f"{name}: expected shape [N, 3], got {list(xyz.shape)}")
    if not xyz.is_floating_point():
        raise TypeError(f"{name}: expected a floating-point dtype, got {dtype_name(xyz)}")


def require_finite(name: str, values: Tensor) -> None:
    if not values.isfinite().all():
        raise ValueError(f"{name}: expected finite values")


def as_indices(name: str, index: Tensor, limit: int) -> Tensor:
    """Returns `index` in int32, or raises if a value is outside [0, limit). Waits for the GPU."""
    require_tensors(**{name: index})
    narrow = as_int32(name, index)
    if narrow.numel() and not 0 <= narrow.min() <= narrow.max() < limit:
        raise IndexError(first_outside(name, index, limit))
    return narrow


def _bad_ends(name: str, total: int) -> ValueError:
    return ValueError(f"{name}: expected ends that never fall, the last of them at {total}")


def sizes_from_ends(name: str, ends: Tensor, total: int) -> Tensor:
    """The int64 size of each run, on the device of its `ends`. The last must end at `total`.

    This suits long lists, such as a run for each point. For a few clouds `cloud_sizes` is quicker.
    """
    require_tensors(**{name: ends})
    require_rank(name, ends, "B")
    sizes = as_int32(name, ends).long().diff(prepend=ends.new_zeros(1, dtype=torch.int64))
    if (sizes < 0).any() or sizes.sum() != total:
        raise _bad_ends(name, total)
    return sizes


def ends_on_host(name: str, offset: Tensor) -> Tensor:
    """Returns the clouds' ends as the kernels take them on every device: in int32, on the CPU."""
    require_rank(name, offset, "B")
    return as_int32(name, offset.cpu())


def cloud_ends(name: str, offset: Tensor, points: int | None) -> list[int]:
    """Where each cloud ends, checked. `points` is None if nothing else tells their number."""
    require_tensors(**{name: offset})
    ends: list[int] = ends_on_host(name, offset).tolist()
    last = ends[-1] if ends else 0
    total = last if points is None else points
    if last != total or any(end < begin for begin, end in pairwise([0, *ends])):
        raise _bad_ends(name, total)
    return ends


@eager  # the compiler would specialise on each batch's ends
def cloud_sizes(name: str, offset: Tensor, points: int) -> Tensor:
    """The checked size of each cloud, in int64 on the CPU."""
    sizes = [end - begin for begin, end in pairwise([0, *cloud_ends(name, offset, points)])]
    return torch.tensor(sizes, dtype=torch.int64, device="cpu")
