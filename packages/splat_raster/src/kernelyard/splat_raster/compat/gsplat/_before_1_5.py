"""What differs further in gsplat 1.4, where a Gaussian has one radius and not one for each axis."""

from typing import Any

import torch
from torch import Tensor

from ..._runtime import require_shape, require_tensors
from . import _before_1_5_3
from ._meta import Later

__all__ = ["fully_fused_projection", "isect_tiles", "rasterization"]

_SIGMAS = 3
_LEAST_SQUARED_GAP = 0.01  # between the larger variance and the mean of the two
_MAX_RADIUS = 2**30


@torch.no_grad()
def _round_radii(radii: Tensor, conics: Tensor) -> Tensor:
    """Three standard deviations along the longer axis, and 0 for a Gaussian that is culled."""
    a, b, c = conics.unbind(-1)
    determinant = 1 / (a * c - b * b).clamp(min=1e-18)  # of the covariance
    middle = (a + c) / 2 * determinant
    variance = middle + (middle * middle - determinant).clamp(min=_LEAST_SQUARED_GAP).sqrt()
    radius = (_SIGMAS * variance.sqrt()).ceil().clamp(max=_MAX_RADIUS)
    return torch.where(radii[..., 0] > 0, radius, 0).int()


def rasterization(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """`meta["radii"]` is [C, N], or [nnz] when packed."""
    images, alphas, meta = _before_1_5_3.rasterization(*arguments, **options)
    # `dict.get` leaves the conics uncomputed. Holding `meta` instead would make a cycle, which
    # would keep a step's tensors until the garbage collector ran.
    radii, conics = meta["radii"], dict.get(meta, "conics")
    assert isinstance(conics, Later)
    meta["radii"] = Later(lambda: _round_radii(radii, conics.compute()))
    return images, alphas, meta


def fully_fused_projection(*arguments: Any, **options: Any) -> tuple[Tensor | None, ...]:
    results = _before_1_5_3.fully_fused_projection(*arguments, **options)
    *ids, radii, means2d, depths, conics, compensations = results
    assert radii is not None
    assert conics is not None
    return *ids, _round_radii(radii, conics), means2d, depths, conics, compensations


def isect_tiles(
    means2d: Tensor, radii: Tensor, *arguments: Any, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    require_tensors(means2d=means2d)
    require_shape("radii", radii, *means2d.shape[:-1])
    boxes = torch.stack([radii, radii], -1)
    return _before_1_5_3.isect_tiles(means2d, boxes, *arguments, **options)
