"""The steps of attention, each on its own. `n_max` is ignored: rows may be of any length."""

from typing import Any

import torch
from torch import Tensor

from ... import _functional
from ..._arguments import as_indices, sizes_from_ends
from ..._ops import pairs
from ..._runtime import as_float, names_wrong_types, require_rank, require_shape, require_tensors


def queries_from_offsets(
    name: str, offsets: Tensor, index1: Tensor, num_queries: int | None = None
) -> Tensor:
    """Each pair's query, from the checked `offsets` [Nq + 1] at which the queries' pairs begin."""
    require_tensors(**{name: offsets}, index1=index1)
    require_shape(
        name, offsets, max(offsets.numel(), 1) if num_queries is None else num_queries + 1
    )
    sizes = sizes_from_ends(name, offsets, index1.numel())
    if sizes[0]:
        raise ValueError(f"{name}: expected to start at 0, got {int(sizes[0])}")
    return torch.repeat_interleave(sizes[1:].int(), output_size=index1.numel())


def zero_table(v: Tensor, index1: Tensor) -> tuple[Tensor, Tensor]:
    """A table of zeros and a `rel_idx` into it, so that an operator's table adds nothing."""
    return v.new_zeros(1, *v.shape[1:], 3), v.new_zeros(index1.numel(), 3, dtype=torch.int32)


def weighted_sums(
    attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, num_queries: int | None
) -> Tensor:
    """Each query's sum of attn * v[index1]."""
    require_tensors(v=v, index1=index1)
    table, rel_idx = zero_table(v, index1)
    return _functional.attention_step2_with_rel_pos_value(
        attn, v, index0, index1, table, rel_idx, num_queries=num_queries
    )


def require_keys_like(k: Tensor, q: Tensor) -> None:
    """Checks that `k` has the heads and head size of `q`. Their numbers of points may differ."""
    require_tensors(k=k)
    require_shape("k", k, *k.shape[:1], *q.shape[1:])


def checked_queries_and_keys(
    q: Tensor, k: Tensor, index0: Tensor, index1: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The arguments of `attention_step1`, checked and in the dtypes that the operators take."""
    q, k = as_float("q", q), as_float("k", k)
    require_rank("q", q, "N", "h", "d")
    require_keys_like(k, q)
    if not q.is_floating_point() or k.dtype != q.dtype:
        raise TypeError(f"q, k: expected one floating-point dtype, got {q.dtype} and {k.dtype}")
    return q, k, as_indices("index0", index0, len(q)), as_indices("index1", index1, len(k))


def product_gradients(
    grad_out: Tensor, q: Tensor, k: Tensor, index0: Tensor, index1: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of <q[index0], k[index1]> for `q` and `k`. Each sums rows of the other."""
    grad_q = weighted_sums(grad_out, k, index0, index1, len(q))
    grad_k = weighted_sums(grad_out, q, index1, index0, len(k))
    return grad_q, grad_k


class _Products(torch.autograd.Function):
    """<q[index0], k[index1]>, which has no operator of its own.

    It equals the gradient that `weighted_sums` of k gives its weights, if q is the gradient that
    comes in. So the backward operator computes it, and never reads the weights.
    """

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, index0: Tensor, index1: Tensor) -> Tensor:
        ctx.save_for_backward(q, k, index0, index1)
        weights = q.new_empty(index0.numel(), q.shape[1])
        table, rel_idx = zero_table(k, index1)
        wanted = [True, False, False]  # the weights' gradient, but not those of k and the table
        check = True
        products, _, _ = pairs.value_backward(
            q, weights, k, index0, index1, table, rel_idx, wanted, check
        )
        return products

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor, None, None]:
        q, k, index0, index1 = ctx.saved_tensors
        grad_q, grad_k = product_gradients(grad_out, q, k, index0, index1)
        return grad_q, grad_k, None, None


def attention_step1(q: Tensor, k: Tensor, index0: Tensor, index1: Tensor) -> Tensor:
    """<q[index0], k[index1]> for each head."""
    apply: Any = _Products.apply
    return apply(*checked_queries_and_keys(q, k, index0, index1))


@names_wrong_types
def attention_step1_v2(
    q: Tensor, k: Tensor, index1: Tensor, index0_offsets: Tensor, n_max: object
) -> Tensor:
    """`attention_step1` for pairs sorted by query, with the offsets at which each one's begin."""
    require_tensors(q=q)
    index0 = queries_from_offsets("index0_offsets", index0_offsets, index1, len(q))
    return attention_step1(q, k, index0, index1)


def attention_step2(attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor) -> Tensor:
    """Each query's sum of attn * v[index1], in max(index0) + 1 rows."""
    return weighted_sums(attn, v, index0, index1, None)


attention_step2_v2 = attention_step2
dot_prod_with_idx = _functional.dot_prod_with_idx
attention_step2_with_rel_pos_value = _functional.attention_step2_with_rel_pos_value


@names_wrong_types
def dot_prod_with_idx_v2(
    q: Tensor, index_q: Tensor, k: Tensor, index_k: Tensor,
    table_q: Tensor, table_k: Tensor, rel_idx: Tensor,
) -> Tensor:  # fmt: skip
    """The positional scores of the queries and of the keys, added."""
    query_scores = dot_prod_with_idx(q, index_q, table_q, rel_idx)
    require_keys_like(k, q)
    return query_scores + dot_prod_with_idx(k, index_k, table_k, rel_idx)


@names_wrong_types
def dot_prod_with_idx_v3(
    q: Tensor, index_q_offsets: Tensor, n_max: object, k: Tensor, index_k: Tensor,
    table_q: Tensor, table_k: Tensor, rel_idx: Tensor,
) -> Tensor:  # fmt: skip
    """`dot_prod_with_idx_v2` with the queries' offsets in place of `index_q`."""
    require_tensors(q=q)
    index_q = queries_from_offsets("index_q_offsets", index_q_offsets, index_k, len(q))
    return dot_prod_with_idx_v2(q, index_q, k, index_k, table_q, table_k, rel_idx)


def attention_step2_with_rel_pos_value_v2(
    attn: Tensor, v: Tensor, index0_offsets: Tensor, n_max: object, index1: Tensor,
    table: Tensor, rel_idx: Tensor,
) -> Tensor:  # fmt: skip
    """`attention_step2_with_rel_pos_value` with the queries' offsets in place of `index0`."""
    index0 = queries_from_offsets("index0_offsets", index0_offsets, index1)
    return attention_step2_with_rel_pos_value(
        attn, v, index0, index1, table, rel_idx, num_queries=len(index0_offsets) - 1
    )
