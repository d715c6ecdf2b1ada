"""The part of `torch_points_kernels` that Pointcept calls."""

from torch import Tensor

from .._geometry import search
from .._runtime import as_int, as_number
from ._neighbours import ends_of_both, radius_that_includes
from ._unsupported import require_defaults

__all__ = ["ball_query"]


def ball_query(
    radius: float, nsample: int, x: Tensor, y: Tensor, mode: str = "dense",
    batch_x: Tensor | None = None, batch_y: Tensor | None = None, sort: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The first `nsample` points of `x` [N, 3], by index, at most `radius` from each of `y` [M, 3].

    Returns int64 indices and squared distances, both padded with -1. `mode` must be given, as
    "partial_dense", and the batches are sorted cloud numbers.
    """
    require_defaults(mode=(mode, "partial_dense"), sort=(bool(sort), False))
    if not (reach := as_number("radius", radius)) >= 0:
        raise ValueError(f"radius: expected a number >= 0, got {reach}")
    ends_x, ends_y = ends_of_both(x, y, batch_x, batch_y)
    width = as_int("nsample", nsample)
    indices, squares = search(width, x, ends_x, y, ends_y, radius_that_includes(reach))
    return indices.long(), squares
