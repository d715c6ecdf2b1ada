"""The operators in plain PyTorch: the definitions that the kernels are tested against."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ._runtime import names_wrong_types, require_choice

__all__ = [
    "attention_step2_with_rel_pos_value",
    "curve_codes",
    "dot_prod_with_idx",
    "farthest_point_sample",
    "neighbour_indices",
    "patch_attention",
    "patch_bias",
    "rpe_attention",
    "segment_reduce",
    "squared_distances",
    "submanifold_conv",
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


@names_wrong_types
def segment_reduce(features: Tensor, bounds: Tensor, reduce: str = "sum") -> Tensor:
    """Each segment's "sum", "mean", "min" or "max". An empty segment is 0."""
    require_choice("reduce", reduce, "sum", "mean", "min", "max")
    rows = [features[:0]]
    for begin, end in pairwise(bounds.tolist()):
        reduced = getattr(features[begin:end], reduce if begin < end else "sum")(0, keepdim=True)
        rows.append(reduced if isinstance(reduced, Tensor) else reduced.values)
    return torch.cat(rows)


@names_wrong_types
def curve_codes(cells: Tensor, depth: int, curve: str = "z") -> Tensor:
    """Each cell's place on a curve through the cube of side 2 ** depth."""
    require_choice("curve", curve, "z", "z-trans", "hilbert", "hilbert-trans")
    x, y, z = cells.long().unbind(1)
    axes = [y, x, z] if curve.endswith("trans") else [x, y, z]
    is_hilbert = curve.startswith("hilbert")
    for level in reversed(range(depth if is_hilbert else 0)):  # Skilling's method
        below = (1 << level) - 1
        for axis in range(3):
            reflects = axes[axis] >> level & 1
            exchanged = (1 - reflects) * ((axes[0] ^ axes[axis]) & below)
            axes[0] = axes[0] ^ reflects * below ^ exchanged
            axes[axis] = axes[axis] ^ exchanged
    code = torch.zeros_like(x)
    for level in reversed(range(depth)):
        for values in axes:
            bit = values >> level & 1
            code = code << 1 | (bit ^ code & 1 if is_hilbert else bit)
    return code


@names_wrong_types
def neighbour_indices(cells: Tensor, batch: Tensor, steps: Tensor) -> Tensor:
    """[taps, N]: the first point of the same cloud at each of `steps` [taps, 3] away, or -1."""
    owners: dict[tuple[int, ...], int] = {}
    located = torch.cat([batch[:, None], cells], 1)
    for point, cell in enumerate(located.tolist()):
        owners.setdefault(tuple(cell), point)
    wanted = located + torch.nn.functional.pad(steps, (1, 0))[:, None]
    found = [owners.get(tuple(cell), -1) for cell in wanted.flatten(0, 1).tolist()]
    return torch.tensor(found, dtype=torch.int32, device=cells.device).view(wanted.shape[:2])


@names_wrong_types
def submanifold_conv(
    features: Tensor, weight: Tensor, indices: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Gathers each point's neighbours, as `NeighbourTable.indices` gives them, and multiplies."""
    with_zeros = torch.nn.functional.pad(features, (0, 0, 0, 1))  # the row that -1 names
    return torch.nn.functional.linear(with_zeros[indices.T].flatten(1), weight.flatten(1), bias)


@names_wrong_types
def patch_bias(cells: Tensor, table: Tensor) -> Tensor:
    """The bias [..., H, K, K] of each query and key among `cells` [..., K, 3]."""
    reach = table.shape[0] // 6
    apart = (cells.unsqueeze(-2) - cells.unsqueeze(-3)).clamp(-reach, reach)
    centres = reach + (2 * reach + 1) * torch.arange(3, device=cells.device)
    return table[apart + centres].sum(-2).movedim(-1, -3)


@names_wrong_types
def patch_attention(
    qkv: Tensor,
    order: Tensor,
    offset: Tensor,
    patch_size: int,
    cells: Tensor | None = None,
    table: Tensor | None = None,
    *,
    scale: float | None = None,
) -> Tensor:
    """Dense attention, one patch after another."""
    scale = qkv.shape[3] ** -0.5 if scale is None else scale
    results = [qkv[:0, 0]]
    for begin, end in pairwise([0, *offset.tolist()]):
        for first_query in range(begin, end, patch_size):
            stop = min(first_query + patch_size, end)
            members = order[max(stop - patch_size, begin) : stop]
            q, k, v = qkv[members].permute(1, 2, 0, 3)
            scores = scale * q @ k.mT
            if table is not None and cells is not None:
                scores = scores + patch_bias(cells[members], table)
            results.append((scores.softmax(2) @ v).transpose(0, 1)[first_query - stop :])
    return torch.cat(results)[order.argsort()]
