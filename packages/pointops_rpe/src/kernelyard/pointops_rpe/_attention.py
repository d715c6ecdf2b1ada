"""Fused attention with relative position tables."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import reference
from ._ops.attention import attend
from ._plan import PairPlan
from ._runtime import as_float, dtype_name, require_rank, require_same_device, require_shape

Table = Tensor | Sequence[Tensor] | None

_GPU_TYPES = (torch.float32, torch.float16, torch.bfloat16)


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


def _joined(parts: list[Tensor], length: int) -> Tensor | None:
    """One table, of the `length` that the plan's longest axis needs."""
    if len(parts) < 2:
        return parts[0] if parts else None
    return torch.cat([pad(x, (0, 0, 0, 0, 0, 0, 0, length - len(x))) for x in parts], 3)


def _ready(q: Any, k: Any, v: Any, plan: PairPlan, tables: Sequence[Any]) -> bool:
    """Whether the kernel can take all of these as they are. A small layer's time is the host's,
    and this is far cheaper than the checks that say what is wrong."""
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        return False
    shape, dtype, lengths = q.shape, q.dtype, plan.table_lengths
    if not (q.is_cuda and plan._arranged is not None and len(shape) == 3 and dtype in _GPU_TYPES):
        return False
    queries, heads, size = shape
    rest, longest = (heads, size, len(lengths)), max(lengths or (0,))
    for x in tables:
        if x is None:
            continue
        if not isinstance(x, Tensor) or x.dtype != torch.float32 or x.dim() != 4:
            return False
        length, *others = x.shape
        if length < longest or tuple(others) != rest:
            return False
    return (
        k.dtype == dtype == v.dtype
        and queries == plan.num_queries
        and k.shape == (plan.num_keys, heads, size) == v.shape
    )


def _fused(q: Tensor, k: Tensor, v: Tensor, plan: PairPlan, *tables: Any) -> Tensor:
    lengths = [] if tables[0] is tables[1] is tables[2] is None else list(plan.table_lengths)
    return attend(q, k, v, *tables, plan._tensors(), lengths)[0]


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
        [Nq, h, d], differentiable in every tensor. A query with no pairs is 0. It is float32 for
        half-precision inputs.
    """
    if not isinstance(plan, PairPlan):
        raise TypeError(f"plan: expected a PairPlan, got {type(plan).__name__}")
    if _ready(q, k, v, plan, (table_q, table_k, table_v)):
        return _fused(q, k, v, plan, table_q, table_k, table_v)
    q = as_float("q", q)
    q, k, v = _as_operand("q", q, q), _as_operand("k", k, q), _as_operand("v", v, q)
    require_rank("q", q, "Nq", "h", "d")
    require_shape("q", q, plan.num_queries, *q.shape[1:])
    require_shape("k", k, plan.num_keys, *q.shape[1:])
    require_shape("v", v, *k.shape)
    require_same_device(q=q, plan=plan._offsets)
    named = {"table_q": table_q, "table_k": table_k, "table_v": table_v}
    tables = [_parts_of(name, table, q, plan) for name, table in named.items()]
    if q.dtype == torch.float64:
        with torch.autocast(q.device.type, enabled=False):
            return reference.rpe_attention(q, k, v, *plan.pairs(), *(x or None for x in tables))
    longest = max(plan.table_lengths or (0,))
    if q.is_cuda and plan._arranged is None:  # as `torch.load` leaves it
        plan = plan.to(q.device)
    return _fused(q, k, v, plan, *(_joined(parts, longest) for parts in tables))
