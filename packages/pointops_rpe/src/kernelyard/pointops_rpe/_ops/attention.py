"""The operators of fused attention.

`plan` is a PairPlan's tensors. `lengths` is how many table rows the plan uses on each axis, and is
empty if there are no tables. The points of q, k and v may lie apart in memory without being copied.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like

# Those of q, k, v and the three tables.
_Gradients = tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]

_INPUTS_SCHEMA = (
    "Tensor q, Tensor k, Tensor v, Tensor? table_q, Tensor? table_k, Tensor? table_v,"
    " Tensor[] plan, int[] lengths"
)


def _empty_results(q: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    """The output, and for each query and head its largest score and its softmax's divisor."""
    points, heads, size = q.shape
    if q.dtype is torch.float32:
        out = empty_like(q)
    else:
        out = q.new_empty(points, heads, size, dtype=torch.float32)
    return out, out.new_empty(points, heads, 2)


def _attend(
    q: Tensor, k: Tensor, v: Tensor,
    table_q: Tensor | None, table_k: Tensor | None, table_v: Tensor | None,
    plan: Sequence[Tensor], lengths: Sequence[int],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    out, normalizer = _empty_results(q)
    _C.attend((q, k, v), (table_q, table_k, table_v), plan, lengths, out, normalizer)
    return out, normalizer


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, table_q, table_k, table_v, plan, lengths = inputs
    out, normalizer = output
    ctx.save_for_backward(q, k, v, table_q, table_k, table_v, out, normalizer)
    ctx.constants = plan, lengths  # a plan never changes, so autograd need not watch it
    ctx.mark_non_differentiable(normalizer)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, _grad_normalizer: object) -> tuple[Any, ...]:
    # Where the dispatcher has taken a list apart, it wants a list of gradients for it.
    of_plan, of_lengths = ctx.needs_input_grad[-2:]
    of_constants = (
        [None] * len(of_plan) if isinstance(of_plan, list) else None,
        [None] * len(of_lengths) if isinstance(of_lengths, list) else None,
    )
    if grad_out is None:
        return None, None, None, None, None, None, *of_constants
    q, k, v, table_q, table_k, table_v, out, normalizer = ctx.saved_tensors
    plan, lengths = ctx.constants
    grads = attend_backward(
        q, k, v, table_q, table_k, table_v, plan, lengths, out, normalizer, grad_out
    )
    return grads + of_constants


attend = operators.define(
    f"_attend({_INPUTS_SCHEMA}) -> (Tensor out, Tensor normalizer)",
    kernel=_attend,
    fake=_empty_results,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradients(
    q: Tensor, k: Tensor, v: Tensor,
    table_q: Tensor | None, table_k: Tensor | None, table_v: Tensor | None, **_: object,
) -> _Gradients:  # fmt: skip
    return (
        empty_like(q),
        empty_like(k),
        empty_like(v),
        None if table_q is None else empty_like(table_q),
        None if table_k is None else empty_like(table_k),
        None if table_v is None else empty_like(table_v),
    )


def _attend_backward(
    q: Tensor, k: Tensor, v: Tensor,
    table_q: Tensor | None, table_k: Tensor | None, table_v: Tensor | None,
    plan: Sequence[Tensor], lengths: Sequence[int],
    out: Tensor, normalizer: Tensor, grad_out: Tensor,
) -> _Gradients:  # fmt: skip
    grads = _empty_gradients(q, k, v, table_q, table_k, table_v)
    grad_features, grad_tables = grads[:3], grads[3:]
    _C.attend_backward(
        (q, k, v), (table_q, table_k, table_v), plan, lengths, out, normalizer, grad_out,
        grad_features, grad_tables,
    )  # fmt: skip
    return grads


attend_backward = operators.define(
    f"_attend_backward({_INPUTS_SCHEMA}, Tensor out, Tensor normalizer, Tensor grad_out)"
    " -> (Tensor, Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    kernel=_attend_backward,
    fake=_empty_gradients,
)
