"""The two steps of attention that read a table, each as a function of its own.

Pair m joins query i to key j. A table T is [L, h, d, 3], the spatial axis last, and gives the pair
E(m) = T[r0, :, :, 0] + T[r1, :, :, 1] + T[r2, :, :, 2], where r = rel_idx[m].
"""

from torch import Tensor

from ._ops import pairs
from ._runtime import as_float, as_int, require_tensors


def dot_prod_with_idx(
    q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor, *, check: bool = True
) -> Tensor:
    """Each pair's positional score, <q[index[m]], E(m)>, for each head. Nothing is scaled.

    Args:
        q: [N, h, d].
        index: [M] integers in [0, N), in any order.
        table: [L, h, d, 3].
        rel_idx: [M, 3] integers in [0, L).
        check: raise IndexError now for an index out of range, which waits for the GPU. If False,
            such a pair scores 0 and `check_indices` reports it.

    Returns:
        [M, h], differentiable in `q` and `table`.
    """
    require_tensors(index=index, rel_idx=rel_idx)
    return pairs.dot(as_float("q", q), index, as_float("table", table), rel_idx, check)


def attention_step2_with_rel_pos_value(
    attn: Tensor,
    v: Tensor,
    index0: Tensor,
    index1: Tensor,
    table: Tensor,
    rel_idx: Tensor,
    *,
    num_queries: int | None = None,
    check: bool = True,
) -> Tensor:
    """Each query's sum, over its pairs, of attn[m] * (v[index1[m]] + E(m)).

    Args:
        attn: [M, h].
        v: [Nk, h, d].
        index0: [M] queries, in any order. A repeated pair counts each time.
        index1: [M] keys in [0, Nk).
        table: [L, h, d, 3].
        rel_idx: [M, 3] integers in [0, L).
        num_queries: the rows of the result. The default, max(index0) + 1, waits for the GPU, so
            a CUDA graph needs it given.
        check: raise IndexError now for an index out of range, which waits for the GPU. If False,
            such a pair is left out and `check_indices` reports it.

    Returns:
        [num_queries, h, d], differentiable in `attn`, `v` and `table`. A query with no pairs is 0.
    """
    require_tensors(index0=index0, index1=index1, rel_idx=rel_idx)
    return pairs.value(
        as_float("attn", attn),
        as_float("v", v),
        index0,
        index1,
        as_float("table", table),
        rel_idx,
        None if num_queries is None else as_int("num_queries", num_queries),
        check,
    )
