"""The operators in plain PyTorch: the definitions that the kernels are tested against."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._runtime import names_wrong_types

__all__ = [
    "attention_step2_with_rel_pos_value",
    "dot_prod_with_idx",
    "farthest_point_sample",
    "rpe_attention",
    "squared_distances",
]


def _encoding(table: Tensor | Sequence[Tensor], rel_idx: Tensor) -> Tensor:
    """Each pair's positional encoding E(m): the sum of its row on each axis, as [M, h, d]."""
    parts = [table] if isinstance(table, Tensor) else table
    axes = [(part, axis) for part in parts for axis in range(part.shape[3])]
    terms = [part[rel_idx[:, i], :, :, axis] for i, (part, axis) in enumerate(axes)]
    return sum(terms[1:], terms[0])


@names_wrong_types
def dot_prod_with_idx(q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor) -> Tensor:
    """<q[index[m]], E(m)> for each head."""
    return (q[index] * _encoding(table, rel_idx)).sum(2)


@names_wrong_types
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


@names_wrong_types
def rpe_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    index0: Tensor,
    index1: Tensor,
    rel_idx: Tensor,
    table_q: Tensor | Sequence[Tensor] | None = None,
    table_k: Tensor | Sequence[Tensor] | None = None,
    table_v: Tensor | Sequence[Tensor] | None = None,
) -> Tensor:
    """Scores, their softmax and the weighted sum, on pairs as `PairPlan.pairs` gives them."""
    e_q, e_k, e_v = (0 if x is None else _encoding(x, rel_idx) for x in (table_q, table_k, table_v))
    queries, keys = q[index0], k[index1]
    scores = (queries * (keys + e_q) + keys * e_k).sum(2)
    # The softmax over each query's pairs, with the largest score subtracted.
    zeros = q.new_zeros(q.shape[:2])
    rows = index0.long()[:, None].expand_as(scores)
    maxima = zeros.scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    powers = (scores - maxima[index0]).exp()
    weights = powers / zeros.index_add(0, index0, powers)[index0]
    return torch.zeros_like(q).index_add(0, index0, weights[:, :, None] * (v[index1] + e_v))


@names_wrong_types
def squared_distances(new_xyz: Tensor, xyz: Tensor) -> Tensor:
    """Squared distances [M, N], summed in the order in which the kernels sum and round them."""
    x, y, z = (new_xyz[:, None] - xyz).square().unbind(2)
    return x + y + z


@names_wrong_types
def farthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    """The indices of `count` samples of one cloud, each the farthest from those before it."""
    nearest = torch.full_like(xyz[:, 0], torch.inf)  # each point's squared distance to a sample
    samples = []
    for _ in range(count):
        samples.append(int(nearest.argmax()))
        nearest = nearest.minimum(squared_distances(xyz[samples[-1:]], xyz)[0])
    return torch.tensor(samples, dtype=torch.int32, device=xyz.device)
