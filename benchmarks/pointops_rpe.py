"""The two single operators, on the pairs of a Stratified Transformer's four stages."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import reference

from .harness import Case, Run, Work, compiled, shared_file, size_of

METHOD = "The peer is `torch.compile` of the reference. Ours check their indices in the forward."
HEAD_SIZE, TABLE_LENGTH = 16, 64
PAIR_COUNTS = {"S0": 3_457_261, "S1": 1_006_495, "S2": 285_679, "S3": 77_975}
GPU_WORKLOADS = [*PAIR_COUNTS, "tiny"]
CPU_WORKLOADS = ["S2", "S3", "tiny"]


def _same_cell(cells: Tensor, keys: Tensor) -> Tensor:
    """[2, pairs]: each point with each of `keys` that shares its cell."""
    ids = cells.unique(dim=0, return_inverse=True)[1]
    key_ids, order = ids[keys].sort(stable=True)
    first, last = torch.searchsorted(key_ids, ids), torch.searchsorted(key_ids, ids, right=True)
    queries = torch.repeat_interleave(last - first)
    within = torch.arange(len(queries)) - torch.searchsorted(queries, queries)
    return torch.stack([queries, keys[order[first[queries] + within]]])


def _stage_pairs(stage: int) -> tuple[Tensor, Tensor]:
    """Dense pairs in small windows and sparse ones in large windows, and their table rows."""
    with np.load(shared_file("data/pointops_rpe/bench_stages.npz")) as arrays:
        xyz, ends, sparse = (
            torch.from_numpy(arrays[f"{n}{stage}"]) for n in ("xyz", "offset", "sparse_idx")
        )
    window, step = 0.16 * 2**stage, 0.01 * 2**stage
    points = torch.arange(len(xyz))
    cloud = torch.bucketize(points, ends, right=True)[:, None]
    small, large = (
        torch.cat([cloud, ((xyz - xyz.amin(0)) / w).long()], 1) for w in (window, 2 * window)
    )
    far = _same_cell(large, sparse.long())
    pairs = torch.cat(
        [_same_cell(small, points), far[:, (small[far[0]] != small[far[1]]).any(1)]], 1
    )
    pairs = pairs[:, pairs[0].argsort(stable=True)]
    offsets = ((xyz[pairs[0]] - xyz[pairs[1]]) * 1e5).round() * (1 / torch.tensor(1e5))
    rows = (offsets + 2 * window - 1e-4) * (1 / torch.tensor(step))
    return pairs, rows.long().clamp(0, TABLE_LENGTH - 1)


def _step(
    function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor | None, **options: Any
) -> Run:
    if grad is None:
        return partial(function, *inputs, **options)
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    floats = [x for x in inputs if x.requires_grad]
    return lambda: torch.autograd.grad(function(*inputs, **options), floats, grad)


def _peer(name: str, *arguments: Any, **options: Any) -> Run:
    return _step(compiled(getattr(reference, name)), *arguments, **options)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    if workload == "tiny":
        heads, pairs = 3, torch.cartesian_prod(torch.arange(16), torch.arange(16)).T
        rel_idx = torch.randint(TABLE_LENGTH, (pairs.shape[1], 3))
    else:
        stage = int(workload[1])
        heads, (pairs, rel_idx) = 3 * 2**stage, _stage_pairs(stage)
        if len(rel_idx) != PAIR_COUNTS[workload]:
            raise SystemExit(f"{workload}: built {len(rel_idx)} pairs, not {PAIR_COUNTS[workload]}")
    index0, index1, rel_idx = (x.int().contiguous().to(device) for x in (*pairs, rel_idx))
    points, count = int(index0.max()) + 1, len(rel_idx)
    q, v, grad_points = torch.randn(3, points, heads, HEAD_SIZE, device=device)
    table = 0.02 * torch.randn(TABLE_LENGTH, heads, HEAD_SIZE, 3, device=device)
    attn, grad_pairs = (
        torch.rand(count, heads, device=device),
        torch.randn(count, heads, device=device),
    )

    # Label, function, inputs, incoming gradient, options, and the rows that a pair's message sums.
    operators = [
        ("dot", "dot_prod_with_idx", [0.25 * q, index0, table, rel_idx], grad_pairs, {}, 3),
        ("value", "attention_step2_with_rel_pos_value", [attn, v, index0, index1, table, rel_idx],
         grad_points, {"num_queries": points}, 4),
    ]  # fmt: skip
    for label, name, inputs, grad, options, rows in operators:
        row_values = count * heads * HEAD_SIZE * rows
        for passes, incoming in [(3, grad)] if workload == "tiny" else [(1, None), (3, grad)]:
            yield Case(
                f"{label} forward" + " + backward" * (incoming is not None),
                _step(getattr(pointops_rpe, name), inputs, incoming, **options),
                partial(_peer, name, inputs, incoming, **options),
                Work(passes * size_of(*inputs, grad), passes * row_values, passes * 4 * row_values),
            )
