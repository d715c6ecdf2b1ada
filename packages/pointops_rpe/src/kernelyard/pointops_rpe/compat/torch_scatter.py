"""The parts of `torch_scatter` that Pointcept calls.

A group with no members gives 0, and the gradient of a minimum or maximum goes to its first holder.
"""

import torch
from torch import Tensor

from .. import _grouping
from .._arguments import INDEX_LIMIT, as_indices
from .._runtime import (
    as_int,
    require_choice,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
)
from .._segments import segment_reduce
from ._unsupported import require_defaults

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_softmax",
    "scatter_sum",
    "segment_coo",
    "segment_csr",
]


def _as_reduction(reduce: str) -> str:
    require_choice("reduce", reduce, "sum", "add", "mean", "min", "max")
    return "sum" if reduce == "add" else reduce


def _as_axis(src: Tensor, dim: int) -> int:
    require_tensors(src=src)
    if not src.dim():
        raise ValueError("src: expected at least one axis, got shape []")
    return as_int("dim", dim, -src.dim(), src.dim() - 1) % src.dim()


def _count_groups(index: Tensor, dim_size: int | None) -> int:
    """Also checks the range of `index`, which waits for the GPU."""
    limit = INDEX_LIMIT if dim_size is None else as_int("dim_size", dim_size)
    groups = as_indices("index", index, limit)
    if dim_size is not None:
        return limit
    return int(groups.max()) + 1 if groups.numel() else 0


def _group_of_each_entry(
    src: Tensor, index: Tensor, axis: int, dim_size: int | None
) -> tuple[Tensor, list[int]]:
    """`index` spread to the shape of `src`, and the shape of the result."""
    shape = list(src.shape)
    shape[axis] = _count_groups(index, dim_size)
    require_same_device(src=src, index=index)
    sizes = [1] * axis + [len(index)] if index.dim() == 1 else list(index.shape)
    sizes += [1] * (src.dim() - len(sizes))
    fits = all(size in (1, wanted) for size, wanted in zip(sizes, src.shape, strict=False))
    if len(sizes) > src.dim() or not fits:
        raise ValueError(
            f"index: expected a shape that spreads along axis {axis} to {list(src.shape)},"
            f" got {list(index.shape)}"
        )
    return index.long().reshape(sizes).expand_as(src), shape


def _extremes(
    src: Tensor, index: Tensor, dim: int, out: None, dim_size: int | None, reduction: str
) -> tuple[Tensor, Tensor]:
    require_defaults(out=(out, None))
    axis = _as_axis(src, dim)
    groups, shape = _group_of_each_entry(src, index, axis, dim_size)
    values, length = src.detach(), src.shape[axis]
    best = values.new_zeros(shape).scatter_reduce(
        axis, groups, values, reduction, include_self=False
    )
    holds_it = (values == best.gather(axis, groups)) | values.isnan()
    places = torch.arange(length, device=src.device).view(length, *[1] * (src.dim() - axis - 1))
    holders = groups.new_full(shape, length).scatter_reduce(
        axis, groups, places.where(holds_it, length), "amin"
    )
    # An empty group's holder is a zero that follows the last entry.
    padded = torch.nn.functional.pad(src, [0, 0] * (src.dim() - axis - 1) + [0, 1])
    return padded.gather(axis, holders), holders


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's minimum, and its place along `dim`, which for an empty group is the length."""
    return _extremes(src, index, dim, out, dim_size, "amin")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's maximum and its place, as for `scatter_min`."""
    return _extremes(src, index, dim, out, dim_size, "amax")


def scatter(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:  # fmt: skip
    """Reduces the entries along `dim` that share a value of `index`, which may be in any order."""
    if (reduction := _as_reduction(reduce)) in ("min", "max"):
        return _extremes(src, index, dim, out, dim_size, f"a{reduction}")[0]
    require_defaults(out=(out, None))
    axis = _as_axis(src, dim)
    groups, shape = _group_of_each_entry(src, index, axis, dim_size)
    # A sum in half precision would stop growing after a few hundred terms.
    is_float = src.is_floating_point()
    terms = src.to(torch.promote_types(src.dtype, torch.float32)) if is_float else src
    sums = terms.new_zeros(shape).scatter_add(axis, groups, terms)
    if reduction == "mean":
        counts = groups.new_zeros(shape).scatter_add(
            axis, groups, groups.new_ones(()).expand_as(src)
        )
        sums = sums.div(counts.clamp(min=1), rounding_mode=None if is_float else "floor")
    return sums.to(src.dtype)


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None
) -> Tensor:
    return scatter(src, index, dim, out, dim_size, "sum")


scatter_add = scatter_sum


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of integers is rounded down."""
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax along `dim` within each group of `index` [M]."""
    return _grouping.scatter_softmax(src, index, _as_axis(src, dim), dim_size)


def segment_csr(src: Tensor, indptr: Tensor, out: None = None, reduce: str = "sum") -> Tensor:
    """Row i reduces `src[indptr[i]:indptr[i + 1]]`."""
    require_defaults(out=(out, None))
    reduction = _as_reduction(reduce)
    _as_axis(src, 0)
    as_indices("indptr", indptr, len(src) + 1)
    require_rank("indptr", indptr, "S + 1")
    require_same_device(src=src, indptr=indptr)
    sizes = indptr.long().diff()
    if not len(indptr) or (sizes < 0).any():
        raise ValueError("indptr: expected at least one bound, and bounds that never fall")
    if src.is_floating_point():
        return segment_reduce(src, indptr, reduction, check=False).to(src.dtype)
    members = src[int(indptr[0]) : int(indptr[-1])]
    return scatter(
        members, torch.repeat_interleave(sizes), 0, dim_size=len(sizes), reduce=reduction
    )


def segment_coo(
    src: Tensor, index: Tensor, out: None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Row i reduces the rows of `src` whose `index` [N], which must be sorted, is i."""
    _as_axis(src, 0)
    require_shape("index", index, len(src))
    require_same_device(src=src, index=index)
    count, groups = _count_groups(index, dim_size), index.long().contiguous()
    if (groups.diff() < 0).any():
        raise ValueError("index: expected values that never fall; `scatter` takes any order")
    bounds = torch.searchsorted(groups, torch.arange(count + 1, device=src.device))
    return segment_csr(src, bounds, out, reduce)
