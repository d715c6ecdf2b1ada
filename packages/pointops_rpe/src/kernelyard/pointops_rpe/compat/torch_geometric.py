"""The parts of PyTorch Geometric that Pointcept calls."""

from typing import Any

from torch import Tensor

from .. import _geometry
from .._geometry import PerAxis
from . import torch_scatter
from ._unsupported import require_defaults

__all__ = ["scatter", "voxel_grid"]


def _is_batch(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point()


def voxel_grid(
    pos: Tensor, size: PerAxis, batch: Any = None, start: PerAxis | None = None, end: None = None
) -> Tensor:
    """An int64 for each point [N, 3], equal for those of one cloud and one box of the grid.

    It also takes `(pos, batch, size)`, the order of version 1, which Stratified Transformer uses.
    """
    require_defaults(end=(end, None))
    if _is_batch(size) and batch is not None and not _is_batch(batch):
        size, batch = batch, size
    if isinstance(start, Tensor) and isinstance(pos, Tensor):
        start = start.to(pos.device)  # PyTorch Geometric takes one from any device
    return _geometry.voxel_grid(pos, size, batch, start=start)


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`torch_scatter.scatter`, with the first axis as the default."""
    return torch_scatter.scatter(src, index, dim, dim_size=dim_size, reduce=reduce)
