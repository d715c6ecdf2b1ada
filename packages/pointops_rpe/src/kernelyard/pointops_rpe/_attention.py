"""Fused attention with relative position tables."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C, reference
from ._plan import PairPlan
from ._plugin import native, operators
from ._runtime import (
    as_float,
    dtype_name,
    empty_like,
    require_rank,
    require_same_device,
    require_shape,
)

Table = Tensor | Sequence[Tensor] | None

# Its tables are [h, rows, d], with the rows of each axis in turn.
_OPERANDS = (
    "Tensor q, Tensor k, Tensor v, Tensor? table_q, Tensor? table_k, Tensor? table_v,"
    " Tensor offsets, Tensor columns, Tensor bins, Tensor order, int[] lengths"
)
_FLOATS, _TENSORS = 6, 10


def _empty_results(q: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return empty_like(q), q.new_empty(*q.shape[:2], 2)


def _attend(*arguments: Any) -> tuple[Tensor, Tensor]:
    results = _empty_results(*arguments)
    floats, plan = arguments[:_FLOATS], arguments[_FLOATS:_TENSORS]
    native.run(_C.attend, arguments[0], floats, plan, arguments[_TENSORS], *results)
    return results


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS], *output)
    ctx.lengths = inputs[_TENSORS]
    ctx.mark_non_differentiable(output[1])


def _gradient(ctx: Any, grad_out: Tensor, _: object) -> Any:
    *tensors, out, normalizer = ctx.saved_tensors
    return *_backward(*tensors, ctx.lengths, out, normalizer, grad_out), *[None] * 5


_forward = operators.define(
    f"_attend({_OPERANDS}) -> (Tensor out, Tensor normalizer)",
    kernel=_attend,
    fake=_empty_results,
    setup=_setup,
    backward=_gradient,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    return tuple(None if x is None else empty_like(x) for x in arguments[:_FLOATS])


def _attend_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    grads = _empty_gradients(*arguments)
    floats, plan = arguments[:_FLOATS], arguments[_FLOATS:_TENSORS]
    native.run(_C.attend_backward, arguments[0], floats, plan, *arguments[_TENSORS:], grads)
    return grads


_backward = operators.define(
    f"_attend_backward({_OPERANDS}, Tensor out, Tensor normalizer, Tensor grad_out)"
    " -> (Tensor, Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    kernel=_attend_backward,
    fake=_empty_gradients,
)


def _as_operand(name: str, tensor: Tensor, q: Tensor) -> Tensor:
    tensor = as_float(name, tensor)
    require_same_device(**{"q": q, name: tensor})
    if tensor.dtype != (torch.float64 if q.dtype == torch.float64 else torch.float32):
        wanted = "float64, as q has" if q.dtype == torch.float64 else "float32"
        raise TypeError(f"{name}: expected dtype {wanted}, got {dtype_name(tensor)}")
    return tensor


def _parts_of(name: str, table: Table, q: Tensor, plan: PairPlan) -> list[Tensor]:
    """The checked parts of a table."""
    if table is None:
        return []
    given: Any = table if isinstance(table, (list, tuple)) else [table]
    parts = [_as_operand(name, x, q) for x in given]
    for part in parts:
        if part.dim() != 4 or part.shape[1:3] != q.shape[1:]:
            raise ValueError(
                f"{name}: expected shape [L, {q.shape[1]}, {q.shape[2]}, A], got {list(part.shape)}"
            )
    lengths, needed = _lengths_of(parts), list(plan.table_lengths)
    if len(lengths) != len(needed) or any(a < b for a, b in zip(lengths, needed, strict=True)):
        raise ValueError(
            f"{name}: expected axes of at least {needed} rows, as in plan, got {lengths}"
        )
    return parts


def _lengths_of(parts: list[Tensor]) -> list[int]:
    return [part.shape[0] for part in parts for _ in range(part.shape[3])]


def _packed(parts: list[Tensor], lengths: Sequence[int]) -> Tensor | None:
    """Rows that no pair of the plan can reach are left out."""
    axes = [axis for part in parts for axis in part.permute(3, 1, 0, 2)]
    return torch.cat([x[:, :n] for x, n in zip(axes, lengths, strict=True)], 1) if axes else None


def rpe_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    plan: PairPlan,
    table_q: Table = None,
    table_k: Table = None,
    table_v: Table = None,
) -> Tensor:
    """Each query's softmax-weighted sum of v[j] + E_v(m) over its pairs m = (i, j).

    A pair's score is <q[i], k[j]> + <q[i], E_q(m)> + <k[j], E_k(m)> in each head, unscaled.
    E(m) sums, over the plan's axes a, the rows table[rel_idx[m, a], :, :, a].

    Args:
        q: [Nq, h, d].
        k, v: [Nk, h, d].
        plan: the pairs, and their rows in the tables.
        table_q, table_k, table_v: each [L, h, d, A]; or a list of such, with different L, whose
            axes follow each other; or None, which drops its term.

    Returns:
        [Nq, h, d], differentiable in every tensor. A query with no pairs is 0.
    """
    if not isinstance(plan, PairPlan):
        raise TypeError(f"plan: expected a PairPlan, got {type(plan).__name__}")
    q = as_float("q", q)
    q, k, v = _as_operand("q", q, q), _as_operand("k", k, q), _as_operand("v", v, q)
    require_rank("q", q, "Nq", "h", "d")
    require_shape("q", q, plan.num_queries, *q.shape[1:])
    require_shape("k", k, plan.num_keys, *q.shape[1:])
    require_shape("v", v, *k.shape)
    require_same_device(q=q, plan=plan._offsets)
    named = {"table_q": table_q, "table_k": table_k, "table_v": table_v}
    tables = [_parts_of(name, table, q, plan) for name, table in named.items()]
    if q.is_cuda or q.dtype == torch.float64:  # the fused kernel is for float32 on the CPU
        with torch.autocast(q.device.type, enabled=False):
            return reference.rpe_attention(q, k, v, *plan.pairs(), *(x or None for x in tables))
    lengths = list(plan.table_lengths) if any(tables) else []
    packed = (_packed(parts, lengths) for parts in tables)
    return _forward(q, k, v, *packed, *plan._tensors(), lengths)[0]
