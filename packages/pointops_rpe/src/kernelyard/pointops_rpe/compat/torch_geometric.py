"""The parts of PyTorch Geometric that Pointcept calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _geometry
from .._arguments import require_finite, require_points
from . import torch_scatter
from ._unsupported import require_defaults

__all__ = ["scatter", "voxel_grid"]

_PerAxis = float | Sequence[float] | Tensor


def _for_each_axis(name: str, given: Any, pos: Tensor) -> Tensor:
    try:
        values = torch.as_tensor(given, dtype=pos.dtype, device=pos.device)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name}: expected one number or three, got {given!r}") from None
    if values.shape not in ((), (1,), (3,)):
        raise ValueError(f"{name}: expected one number or three, got shape {list(values.shape)}")
    require_finite(name, values)
    return values.detach()


def _is_batch(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point()


def voxel_grid(
    pos: Tensor, size: _PerAxis, batch: Any = None, start: _PerAxis | None = None, end: None = None
) -> Tensor:
    """An int64 for each point [N, 3], equal for those of one cloud and one box of the grid.

    It also takes `(pos, batch, size)`, the order of version 1, which Stratified Transformer uses.
    """
    require_defaults(end=(end, None))
    if _is_batch(size) and batch is not None and not _is_batch(batch):
        size, batch = batch, size
    require_points("pos", pos)
    pos = pos.detach().to(torch.promote_types(pos.dtype, torch.float32))
    sides = _for_each_axis("size", size, pos)
    if not (sides > 0).all():
        raise ValueError(f"size: expected positive numbers, got {sides.tolist()}")
    if start is not None:
        pos = pos - _for_each_axis("start", start, pos)
    elif len(pos):
        pos = pos - pos.amin(0)
    return _geometry.voxel_grid(pos / sides, 1.0, batch, start=pos.new_zeros(3))


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`torch_scatter.scatter`, with the first axis as the default."""
    return torch_scatter.scatter(src, index, dim, dim_size=dim_size, reduce=reduce)
