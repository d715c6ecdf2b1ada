"""The interface of Inria's `simple_knn._C`, for CUDA and CPU tensors."""

from torch import Tensor

from .._runtime import require_shape, require_tensors
from .._training.start import spacing

__all__ = ["distCUDA2"]

_LEAST_POINTS = 4


def distCUDA2(points: Tensor) -> Tensor:
    """The mean of the squared distances from each point [N, 3] to its three nearest neighbours.

    The search is exact. It runs on the CPU, and needs SciPy.
    """
    require_tensors(points=points)
    require_shape("points", points, *points.shape[:1], 3)
    if 0 < len(points) < _LEAST_POINTS:
        raise ValueError(f"points: expected at least {_LEAST_POINTS} points, got {len(points)}")
    places = points.detach().cpu().double()
    if not places.isfinite().all():
        raise ValueError("points: expected finite coordinates")
    return spacing(places).square().to(points.device)
