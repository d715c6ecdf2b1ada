"""The operators of `segment_reduce`, on features [N, C]."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import as_int32, first_outside

REDUCTIONS = "sum", "mean", "min", "max"  # in the order of Reduction in csrc/segments.h


def _empty_results(
    features: Tensor, bounds: Tensor, reduce: str, **_: object
) -> tuple[Tensor, Tensor]:
    """The result, and for min and max the row that each of its values came from."""
    shape = bounds.shape[0] - 1, features.shape[1]
    picks = reduce in ("min", "max")
    return features.new_empty(shape), features.new_empty(shape if picks else 0, dtype=torch.int32)


def _bounds_error(bounds: Tensor, rows: int) -> Exception:
    values = bounds.cpu().long()
    if values.min() < 0 or values.max() > rows:
        return IndexError(first_outside("bounds", bounds, rows + 1))
    at = int((values.diff() < 0).nonzero()[0])
    return IndexError(
        f"bounds[{at + 1}] is {int(values[at + 1])}, below the {int(values[at])} before it"
    )


def _reduce(features: Tensor, bounds: Tensor, reduce: str, check: bool) -> tuple[Tensor, Tensor]:
    out, winners = _empty_results(features, bounds, reduce)
    reduction = REDUCTIONS.index(reduce)
    if _C.reduce_segments(features, as_int32("bounds", bounds), reduction, out, winners, check):
        raise _bounds_error(bounds, len(features))
    return out, winners


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    features, bounds, ctx.reduce, _check = inputs
    ctx.rows = features.shape[0]
    ctx.save_for_backward(bounds, output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, _grad_winners: object) -> tuple[Any, ...]:
    bounds, winners = ctx.saved_tensors
    if grad_out is None:
        return None, None, None, None
    return _backward(grad_out, bounds, winners, ctx.reduce, ctx.rows), None, None, None


reduce_segments = operators.define(
    "_reduce_segments(Tensor features, Tensor bounds, str reduce, bool check)"
    " -> (Tensor out, Tensor winners)",
    kernel=_reduce,
    fake=_empty_results,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradient(grad_out: Tensor, rows: int, **_: object) -> Tensor:
    return grad_out.new_empty(rows, grad_out.shape[1])


def _spread(grad_out: Tensor, bounds: Tensor, winners: Tensor, reduce: str, rows: int) -> Tensor:
    grad = _empty_gradient(grad_out, rows)
    _C.spread_segments(
        grad_out, as_int32("bounds", bounds), REDUCTIONS.index(reduce), winners, grad
    )
    return grad


_backward = operators.define(
    "_reduce_segments_backward(Tensor grad_out, Tensor bounds, Tensor winners, str reduce,"
    " SymInt rows) -> Tensor",
    kernel=_spread,
    fake=_empty_gradient,
)
