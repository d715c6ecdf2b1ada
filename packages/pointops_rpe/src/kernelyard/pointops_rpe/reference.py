"""Both operators in plain PyTorch: the definition that the kernels are tested against."""

from torch import Tensor

__all__ = ["attention_step2_with_rel_pos_value", "dot_prod_with_idx"]


def _encoding(table: Tensor, rel_idx: Tensor) -> Tensor:
    """E(m), as [M, h, d]."""
    x, y, z = rel_idx.unbind(1)
    return table[x, :, :, 0] + table[y, :, :, 1] + table[z, :, :, 2]


def dot_prod_with_idx(q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor) -> Tensor:
    """<q[index[m]], E(m)> for each head."""
    return (q[index] * _encoding(table, rel_idx)).sum(2)


def attention_step2_with_rel_pos_value(
    attn: Tensor,
    v: Tensor,
    index0: Tensor,
    index1: Tensor,
    table: Tensor,
    rel_idx: Tensor,
    *,
    num_queries: int | None = None,
) -> Tensor:
    """Each query's sum, over its pairs, of attn[m] * (v[index1[m]] + E(m))."""
    if num_queries is None:
        num_queries = int(index0.max()) + 1 if len(index0) else 0
    messages = attn[:, :, None] * (v[index1] + _encoding(table, rel_idx))
    return v.new_zeros((num_queries, *v.shape[1:])).index_add(0, index0, messages)
