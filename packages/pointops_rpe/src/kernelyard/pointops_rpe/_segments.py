"""Reductions over runs of rows."""

import math

from torch import Tensor

from ._ops.segments import REDUCTIONS, reduce_segments
from ._runtime import as_float, require_choice, require_tensors


def segment_reduce(
    features: Tensor, bounds: Tensor, reduce: str = "sum", *, check: bool = True
) -> Tensor:
    """Reduces each segment `features[bounds[s] : bounds[s + 1]]` to one row.

    Args:
        features: [N, ...].
        bounds: [S + 1] integers from 0 to N that never fall.
        reduce: "sum", "mean", "min" or "max". The last two keep a NaN, and their gradient goes to
            the first of equal extremes.
        check: raise IndexError now for bad bounds, which waits for the GPU. If False, such a
            segment counts as empty and `check_indices` reports it.

    Returns:
        [S, ...], differentiable in `features`. An empty segment is 0.
    """
    features = as_float("features", features)
    require_tensors(bounds=bounds)
    require_choice("reduce", reduce, *REDUCTIONS)
    if features.dim() == 0:
        raise ValueError("features: expected shape [N, ...], got []")
    if bounds.dim() != 1 or bounds.shape[0] == 0:
        raise ValueError(f"bounds: expected shape [S + 1], got {list(bounds.shape)}")
    if features.dim() == 2:
        return reduce_segments(features, bounds, reduce, check)[0]
    rows, *inner = features.shape
    out, _winners = reduce_segments(features.reshape(rows, math.prod(inner)), bounds, reduce, check)
    return out.view(out.shape[0], *inner)
