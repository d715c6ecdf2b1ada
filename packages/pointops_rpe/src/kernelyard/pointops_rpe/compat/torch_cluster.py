"""The part of `torch_cluster` that Pointcept calls."""

import torch
from torch import Tensor

from .._runtime import as_int
from ._neighbours import ends_of_both, nearest
from ._unsupported import require_defaults

__all__ = ["knn"]


def knn(
    x: Tensor, y: Tensor, k: int, batch_x: Tensor | None = None, batch_y: Tensor | None = None,
    cosine: bool = False, num_workers: int = 1, batch_size: int | None = None,
) -> Tensor:  # fmt: skip
    """[2, E] int64: each of the queries `y` [M, 3], over each of its `k` nearest of `x` [N, 3].

    A small cloud gives fewer pairs. `num_workers` and `batch_size` change nothing.
    """
    require_defaults(cosine=(bool(cosine), False))
    ends_x, ends_y = ends_of_both(x, y, batch_x, batch_y)
    indices, _ = nearest(as_int("k", k), x, ends_x, y, ends_y)
    queries, places = (indices >= 0).nonzero(as_tuple=True)
    return torch.stack([queries, indices[queries, places].long()])
