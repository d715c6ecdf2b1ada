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
    """The tensor in float32, or in float64 if q is."""
    tensor = as_float(name, tensor)
    require_same_device(**{"q": q, name: tensor})
    if tensor.dtype != (torch.float64 if q.dtype == torch.float64 else torch.float32):
        wanted = "float64, as q has" if q.dtype == torch.float64 else "float32"
        raise TypeError(f"{name}: expected dtype {wanted}, got {dtype_name(tensor)}")
    return tensor


def _checked_parts(name: str, table: Table, q: Tensor, plan: PairPlan) -> list[Tensor]:
    """A table as a list of its parts, which is empty for None."""
    if table is None:
        return []
    given: Any = table if isinstance(table, (list, tuple)) else [table]
    parts = [_as_operand(name, x, q) for x in given]
    for part in parts:
        if part.dim() != 4 or part.shape[1:3] != q.shape[1:]:
            raise ValueError(
                f"{name}: expected shape [L, {q.shape[1]}, {q.shape[2]}, A], got {list(part.shape)}"
            )
    lengths = [part.shape[0] for part in parts for _axis in range(part.shape[3])]
    needed = list(plan.table_lengths)
    if len(lengths) != len(needed) or any(a < b for a, b in zip(lengths, needed, strict=True)):
        raise ValueError(
            f"{name}: expected axes of at least {needed} rows, as in plan, got {lengths}"
        )
    return parts


def _joined(parts: list[Tensor], rows: int) -> Tensor | None:
    """One table from its parts, each of them padded or cut to so many rows."""
    if len(parts) < 2:
        return parts[0] if parts else None
    return torch.cat([pad(part, (0, 0, 0, 0, 0, 0, 0, rows - len(part))) for part in parts], 3)


def _suit_the_kernel(q: Any, k: Any, v: Any, plan: PairPlan, tables: Sequence[Any]) -> bool:
    """Whether the kernel can take all of these as they are.

    This is far cheaper than the checks that say what is wrong, and a small layer's time is mostly
    the host's. The binding still checks the devices.
    """
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        return False
    shape, dtype = q.shape, q.dtype
    if plan._arranged is None:
        supported = q.is_cpu and dtype is torch.float32
    else:
        supported = q.is_cuda and dtype in _GPU_TYPES
    if not (supported and len(shape) == 3 and k.dtype is dtype is v.dtype):
        return False
    queries, heads, size = shape
    axes, needed_rows = len(plan.table_lengths), max(plan.table_lengths or (0,))
    for table in tables:
        if table is None:
            continue
        if not isinstance(table, Tensor) or table.dtype is not torch.float32:
            return False
        table_shape = table.shape
        rows = table_shape[0] if table_shape else -1
        if rows < needed_rows or table_shape != (rows, heads, size, axes):
            return False
    return queries == plan.num_queries and k.shape == (plan.num_keys, heads, size) == v.shape


def _fused(
    q: Tensor, k: Tensor, v: Tensor, plan: PairPlan, table_q: Any, table_k: Any, table_v: Any
) -> Tensor:
    lengths = [] if table_q is table_k is table_v is None else list(plan.table_lengths)
    out, _normalizer = attend(q, k, v, table_q, table_k, table_v, plan._tensors(), lengths)
    return out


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
    if _suit_the_kernel(q, k, v, plan, (table_q, table_k, table_v)):
        return _fused(q, k, v, plan, table_q, table_k, table_v)

    q = as_float("q", q)
    q, k, v = _as_operand("q", q, q), _as_operand("k", k, q), _as_operand("v", v, q)
    require_rank("q", q, "Nq", "h", "d")
    require_shape("q", q, plan.num_queries, *q.shape[1:])
    require_shape("k", k, plan.num_keys, *q.shape[1:])
    require_shape("v", v, *k.shape)
    require_same_device(q=q, plan=plan._offsets)
    named = {"table_q": table_q, "table_k": table_k, "table_v": table_v}
    tables = [_checked_parts(name, table, q, plan) for name, table in named.items()]
    if q.dtype == torch.float64:  # no kernel has it
        with torch.autocast(q.device.type, enabled=False):
            return reference.rpe_attention(q, k, v, *plan.pairs(), *(x or None for x in tables))
    if q.is_cuda and plan._arranged is None:  # as `torch.load` leaves it
        plan = plan.to(q.device)
    needed_rows = max(plan.table_lengths or (0,))
    return _fused(q, k, v, plan, *(_joined(parts, needed_rows) for parts in tables))
