"""The steps of attention, each on its own. `n_max` is ignored: rows may be of any length."""

from typing import Any

import torch
from torch import Tensor

from ... import _functional
from ..._arguments import as_indices, sizes_from_ends
from ..._ops import pairs
from ..._runtime import as_float, require_rank, require_shape, require_tensors


def _rows_of(name: str, offsets: Tensor, index1: Tensor, queries: int | None = None) -> Tensor:
    """Each pair's query, from the offsets of the CSR form."""
    require_tensors(**{name: offsets}, index1=index1)
    require_shape(name, offsets, max(offsets.numel(), 1) if queries is None else queries + 1)
    sizes = sizes_from_ends(name, offsets, index1.numel())
    if sizes[0]:
        raise ValueError(f"{name}: expected to start at 0, got {int(sizes[0])}")
    return torch.repeat_interleave(sizes[1:].int(), output_size=index1.numel())


def _no_table(v: Tensor, index1: Tensor) -> tuple[Tensor, Tensor]:
    """A table of zeros, and rows in it, with which the operators that take one do without."""
    return v.new_zeros(1, *v.shape[1:], 3), v.new_zeros(index1.numel(), 3, dtype=torch.int32)


def weighted_sums(
    attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, queries: int | None
) -> Tensor:
    require_tensors(v=v, index1=index1)
    return _functional.attention_step2_with_rel_pos_value(
        attn, v, index0, index1, *_no_table(v, index1), num_queries=queries
    )


class _Products(torch.autograd.Function):
    """<q[i], k[j]> is the gradient, for its weights, of a weighted sum of k; and the reverse."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, index0: Tensor, index1: Tensor) -> Tensor:
        ctx.save_for_backward(q, k, index0, index1)
        unused = q.new_empty(index0.numel(), q.shape[1])
        operands = q, unused, k, index0, index1, *_no_table(k, index1)
        return pairs.value_backward(*operands, [True, False, False], True)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        q, k, index0, index1 = ctx.saved_tensors
        return (
            weighted_sums(grad, k, index0, index1, len(q)),
            weighted_sums(grad, q, index1, index0, len(k)),
            None,
            None,
        )


def attention_step1(q: Tensor, k: Tensor, index0: Tensor, index1: Tensor) -> Tensor:
    """<q[index0], k[index1]> for each head."""
    q, k = as_float("q", q), as_float("k", k)
    require_rank("q", q, "N", "h", "d")
    require_shape("k", k, *k.shape[:1], *q.shape[1:])
    if not q.is_floating_point() or k.dtype != q.dtype:
        raise TypeError(f"q, k: expected one floating-point dtype, got {q.dtype} and {k.dtype}")
    apply: Any = _Products.apply
    return apply(q, k, as_indices("index0", index0, len(q)), as_indices("index1", index1, len(k)))


def attention_step1_v2(
    q: Tensor, k: Tensor, index1: Tensor, index0_offsets: Tensor, n_max: object
) -> Tensor:
    return attention_step1(q, k, _rows_of("index0_offsets", index0_offsets, index1, len(q)), index1)


def attention_step2(attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor) -> Tensor:
    """Each query's sum of attn * v[index1], in max(index0) + 1 rows."""
    return weighted_sums(attn, v, index0, index1, None)


attention_step2_v2 = attention_step2
dot_prod_with_idx = _functional.dot_prod_with_idx
attention_step2_with_rel_pos_value = _functional.attention_step2_with_rel_pos_value


def dot_prod_with_idx_v2(
    q: Tensor, index_q: Tensor, k: Tensor, index_k: Tensor,
    table_q: Tensor, table_k: Tensor, rel_idx: Tensor,
) -> Tensor:  # fmt: skip
    """The positional scores of the queries and of the keys, added."""
    of_q = dot_prod_with_idx(q, index_q, table_q, rel_idx)
    require_tensors(k=k)
    require_shape("k", k, *k.shape[:1], *q.shape[1:])
    return of_q + dot_prod_with_idx(k, index_k, table_k, rel_idx)


def dot_prod_with_idx_v3(
    q: Tensor, index_q_offsets: Tensor, n_max: object, k: Tensor, index_k: Tensor,
    table_q: Tensor, table_k: Tensor, rel_idx: Tensor,
) -> Tensor:  # fmt: skip
    index_q = _rows_of("index_q_offsets", index_q_offsets, index_k, len(q))
    return dot_prod_with_idx_v2(q, index_q, k, index_k, table_q, table_k, rel_idx)


def attention_step2_with_rel_pos_value_v2(
    attn: Tensor, v: Tensor, index0_offsets: Tensor, n_max: object, index1: Tensor,
    table: Tensor, rel_idx: Tensor,
) -> Tensor:  # fmt: skip
    index0 = _rows_of("index0_offsets", index0_offsets, index1)
    return attention_step2_with_rel_pos_value(
        attn, v, index0, index1, table, rel_idx, num_queries=len(index0_offsets) - 1
    )
