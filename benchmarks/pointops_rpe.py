"""Attention on the pairs of a Stratified Transformer's four stages, and the whole network."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import PairPlan, reference

from .harness import Case, Run, Unavailable, Work, compiled, shared_file, size_of

METHOD = (
    "The peer is `torch.compile` of the reference, but the chain's is not compiled."
    " Our single operators check their indices in the forward."
)
HEAD_SIZE, TABLE_LENGTH = 16, 64
PAIR_COUNTS = {"S0": 3_457_261, "S1": 1_006_495, "S2": 285_679, "S3": 77_975}
GPU_WORKLOADS = [*PAIR_COUNTS, "tiny"]
CPU_WORKLOADS = ["S2", "S3", "tiny", "model"]


def _batch(stage: int) -> list[Tensor]:
    with np.load(shared_file("data/pointops_rpe/bench_stages.npz")) as arrays:
        return [torch.from_numpy(arrays[f"{n}{stage}"]) for n in ("xyz", "offset", "sparse_idx")]


def _plan(stage: int, xyz: Tensor, offset: Tensor, sparse: Tensor) -> PairPlan:
    return PairPlan.from_windows(xyz, offset, 0.16 * 2**stage, 0.01 * 2**stage, sparse_idx=sparse)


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


def _no_peer() -> Run:
    raise Unavailable("pointops2 is not on PyPI, and has no CPU kernels")


def _model_cases(device: torch.device) -> Iterator[Case]:
    """The geometry between the first two stages, and a step of the whole network."""
    xyz, offset, sparse = (x.to(device) for x in _batch(0))
    coarse, coarse_offset, _ = (x.to(device) for x in _batch(1))
    model = pointops_rpe.StratifiedTransformer(3, 13, stem="linear").to(device)
    feats, labels = torch.randn_like(xyz), torch.randint(13, [len(xyz)], device=device)

    def step() -> Any:
        loss = torch.nn.functional.cross_entropy(model(feats, xyz, offset), labels)
        return torch.autograd.grad(loss, list(model.parameters()))

    runs: dict[str, Run] = {
        "sampling": partial(pointops_rpe.farthest_point_sample, xyz, offset, coarse_offset),
        "16 neighbours": partial(
            pointops_rpe.knn, xyz, offset, 16, new_xyz=coarse, new_offset=coarse_offset
        ),
        "pairs and plan": partial(_plan, 0, xyz, offset, sparse),
        "one step": step,
    }
    for name, run in runs.items():
        yield Case(name, run, _no_peer, Work(size_of(xyz)))


def _chain_cases(plan: PairPlan, heads: int, device: torch.device) -> Iterator[Case]:
    q, k, v, grad = torch.randn(4, plan.num_queries, heads, HEAD_SIZE, device=device)
    tables = 0.02 * torch.randn(3, TABLE_LENGTH, heads, HEAD_SIZE, 3, device=device)
    floats, pairs = [0.25 * q, k, v, *tables], list(plan.pairs())

    def fused(q: Tensor, k: Tensor, v: Tensor, *tables: Tensor) -> Tensor:
        return pointops_rpe.rpe_attention(q, k, v, plan, *tables)

    def peer(incoming: Tensor | None) -> Run:
        return _step(reference.rpe_attention, floats[:3] + pairs + floats[3:], incoming)

    for name, incoming, reads in [
        ("chain forward", None, 704),
        ("chain forward + backward", grad, 1728),
    ]:
        work = Work(size_of(*floats, grad), 0, reads * plan.num_pairs * heads)
        yield Case(name, _step(fused, floats, incoming), partial(peer, incoming), work)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    if workload == "model":
        yield from _model_cases(device)
        return
    if workload == "tiny":
        heads, pairs = 3, torch.cartesian_prod(torch.arange(16), torch.arange(16)).T
        plan = PairPlan.from_pairs(
            pairs[0], pairs[1], torch.randint(TABLE_LENGTH, (256, 3)), 16, 16
        )
    else:
        stage = int(workload[1])
        heads, plan = 3 * 2**stage, _plan(stage, *_batch(stage))
        if plan.num_pairs != PAIR_COUNTS[workload]:
            raise SystemExit(
                f"{workload}: built {plan.num_pairs} pairs, not {PAIR_COUNTS[workload]}"
            )
        if device.type == "cpu":  # there is no fused CUDA kernel to time
            yield from _chain_cases(plan, heads, device)
    index0, index1, rel_idx = plan.to(device).pairs()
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
