"""Attention on the pairs of a Stratified Transformer's four stages, and the whole network."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import PairPlan, reference

from ..harness import Case, Run, Unavailable, Work, compiled, find_record, size_of
from . import v3
from .workloads import PAIR_COUNTS, large_plan, stage_batch, stage_plan

METHOD = (
    "The peer is `torch.compile` of the reference; on the CPU, the chain's is not compiled."
    " Our single operators check their indices in the forward."
)
HEAD_SIZE = 16
TABLE_LENGTH = 64
GPU_WORKLOADS = [*PAIR_COUNTS, "tiny", "model", "S0 x 10", "long rows", *v3.WORKLOADS]
CPU_WORKLOADS = ["S2", "S3", "tiny", "model", *v3.WORKLOADS]


def _step(
    function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor | None, **options: Any
) -> Run:
    """A call of `function`, followed by its backward pass unless `grad` is None."""
    if grad is None:
        return partial(function, *inputs, **options)
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    floats = [x for x in inputs if x.requires_grad]
    return lambda: torch.autograd.grad(function(*inputs, **options), floats, grad)


def _peer(name: str, *arguments: Any, **options: Any) -> Run:
    return _step(compiled(getattr(reference, name)), *arguments, **options)


def _no_peer() -> Run:
    raise Unavailable(
        "pointops2 is not on PyPI, and the compiled chain runs only on S0 to S3 in float32"
    )


def _model_cases(device: torch.device) -> Iterator[Case]:
    """The geometry between the first two stages, and a step of the whole network."""
    xyz, offset, sparse = (x.to(device) for x in stage_batch(0))
    coarse, coarse_offset, _ = (x.to(device) for x in stage_batch(1))
    model = pointops_rpe.StratifiedTransformer(3, 13, stem="linear").to(device)
    feats, labels = torch.randn_like(xyz), torch.randint(13, [len(xyz)], device=device)

    def step() -> Any:
        with torch.autocast("cuda", enabled=xyz.is_cuda):
            loss = torch.nn.functional.cross_entropy(model(feats, xyz, offset), labels)
        return torch.autograd.grad(loss, list(model.parameters()))

    runs: dict[str, Run] = {
        "sampling": partial(pointops_rpe.farthest_point_sample, xyz, offset, coarse_offset),
        "16 neighbours": partial(
            pointops_rpe.knn, xyz, offset, 16, new_xyz=coarse, new_offset=coarse_offset
        ),
        "pairs and plan": partial(stage_plan, 0, xyz, offset, sparse),
        "one step": step,
    }
    for name, run in runs.items():
        yield Case(
            name, run, _no_peer, Work(size_of(xyz)), find_record("pointops_rpe", "model", name)
        )


def _chain_cases(workload: str, plan: PairPlan, heads: int, device: torch.device) -> Iterator[Case]:
    q, k, v, grad = torch.randn(4, plan.num_queries, heads, HEAD_SIZE, device=device)
    tables = 0.02 * torch.randn(3, TABLE_LENGTH, heads, HEAD_SIZE, 3, device=device)
    floats = [0.25 * q, k, v, *tables]

    def fused(q: Tensor, k: Tensor, v: Tensor, *tables: Tensor) -> Tensor:
        return pointops_rpe.rpe_attention(q, k, v, plan, *tables)

    def peer(incoming: Tensor | None) -> Run:
        if workload not in PAIR_COUNTS:
            return _no_peer()
        inputs = [*floats[:3], *plan.pairs(), *floats[3:]]
        if device.type == "cpu":
            return _step(reference.rpe_attention, inputs, incoming)
        return _peer("rpe_attention", inputs, incoming)

    for name, incoming, reads in [
        ("chain forward", None, 704),
        ("chain forward + backward", grad, 1728),
    ]:
        work = Work(size_of(*floats, grad), 0, reads * plan.num_pairs * heads)
        record = find_record("pointops_rpe", workload, name)
        yield Case(name, _step(fused, floats, incoming), partial(peer, incoming), work, record)
    if device.type == "cuda" and workload == "S0":
        halves = [*(x.half() for x in floats[:3]), *tables]
        yield Case("the same in float16", _step(fused, halves, grad), _no_peer, work)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    if workload in v3.WORKLOADS:
        yield from v3.cases(workload, device)
        return
    if workload == "model":
        yield from _model_cases(device)
        return
    if workload in ("S0 x 10", "long rows"):
        yield from _chain_cases(workload, large_plan(workload, device), 3, device)
        return
    if workload == "tiny":
        heads, pairs = 3, torch.cartesian_prod(torch.arange(16), torch.arange(16)).T
        plan = PairPlan.from_pairs(
            pairs[0], pairs[1], torch.randint(TABLE_LENGTH, (256, 3)), 16, 16
        )
    else:
        stage = int(workload[1])
        heads, plan = 3 * 2**stage, stage_plan(stage, *(x.to(device) for x in stage_batch(stage)))
        if plan.num_pairs != PAIR_COUNTS[workload]:
            raise SystemExit(
                f"{workload}: built {plan.num_pairs} pairs, not {PAIR_COUNTS[workload]}"
            )
        yield from _chain_cases(workload, plan, heads, device)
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
                f"{label} forward" if incoming is None else f"{label} forward + backward",
                _step(getattr(pointops_rpe, name), inputs, incoming, **options),
                partial(_peer, name, inputs, incoming, **options),
                Work(passes * size_of(*inputs, grad), passes * row_values, passes * 4 * row_values),
            )
