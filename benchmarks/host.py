"""What a call costs the host: a forward and backward pass on tiny inputs, beside torch's own."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .harness import Row

Step = Callable[[], object]

CALLS = 50  # passes in one timing
ROUNDS = 60  # a round times every step once, so a drift in the machine's speed hits all alike

METHOD = f"Microseconds a pass: the median of {ROUNDS} rounds of {CALLS} passes, taken in turn."


class Comparison(NamedTuple):
    ours: str
    built_in: str


def _step(forward: Callable[[], Tensor], leaves: Sequence[Tensor]) -> Step:
    incoming = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, incoming)


def _leaf(device: torch.device, *shape: int) -> Tensor:
    return torch.randn(shape, device=device, requires_grad=True)


def _layer(layer: nn.Module, device: torch.device) -> Step:
    """On one picture of 4x8x8."""
    picture, layer = _leaf(device, 1, 4, 8, 8), layer.to(device)
    return _step(lambda: layer(picture), [picture, *layer.parameters()])


def _adder(device: torch.device) -> Step:
    from kernelyard.addernet import Adder2d

    return _layer(Adder2d(4, 4, 3, padding=1), device)


def _convolution(device: torch.device) -> Step:
    return _layer(nn.Conv2d(4, 4, 3, padding=1), device)


def _rpe_attention(device: torch.device) -> Step:
    """On 64 points with two heads of 16, and all three tables."""
    from kernelyard.pointops_rpe import PairPlan, rpe_attention

    xyz, ends = torch.rand(64, 3, device=device), torch.tensor([64], device=device)
    plan = PairPlan.from_windows(xyz, ends, window_size=0.5, quant_size=0.125)
    q, k, v = (_leaf(device, 64, 2, 16) for _ in range(3))
    tables = [_leaf(device, max(plan.table_lengths), 2, 16, 3) for _ in range(3)]
    return _step(lambda: rpe_attention(q, k, v, plan, *tables), [q, k, v, *tables])


def _dense_attention(device: torch.device) -> Step:
    q, k, v = (_leaf(device, 1, 2, 64, 16) for _ in range(3))
    return _step(lambda: nn.functional.scaled_dot_product_attention(q, k, v), [q, k, v])


def _render(device: torch.device) -> Step:
    """On 20 Gaussians with harmonics of degree 3, at 32x32."""
    from kernelyard.splat_raster import Cameras, Gaussians, render

    shapes = [(20, 3), (20, 4), (20, 3), (20,), (20, 16, 3)]
    leaves = [torch.rand(shape, device=device, requires_grad=True) for shape in shapes]
    means, quats, scales, opacities, sh = leaves
    scene = Gaussians(means, quats, scales, opacities, sh=sh)
    camera = Cameras.look_at((0.5, 0.5, -3), (0.5, 0.5, 0.5), 32, 32, 32).to(device)
    return _step(lambda: render(scene, camera).colors, leaves)


class _Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return torch.empty_like(tensor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def _empty_node(device: torch.device) -> Step:
    """The least that any operator written in Python costs."""
    leaf = _leaf(device, 64)
    apply: Callable[[Tensor], Tensor] = _Empty.apply
    return _step(lambda: apply(leaf), [leaf])


STEPS = {
    "Adder2d": _adder,
    "nn.Conv2d": _convolution,
    "rpe_attention": _rpe_attention,
    "render": _render,
    "scaled_dot_product_attention": _dense_attention,
    "an empty autograd node": _empty_node,
}
COMPARISONS = [
    Comparison(ours="Adder2d", built_in="nn.Conv2d"),
    Comparison(ours="rpe_attention", built_in="scaled_dot_product_attention"),
    Comparison(ours="render", built_in="scaled_dot_product_attention"),
    Comparison(ours="an empty autograd node", built_in="nn.Conv2d"),
]


def microseconds(steps: dict[str, Step], device: torch.device) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + ROUNDS):
        for name, step in steps.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                step()
            if device.type == "cuda":
                torch.cuda.synchronize()
            times[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    return {name: statistics.median(each[1:]) for name, each in times.items()}  # one warms up


def table(device: torch.device) -> list[Row]:
    torch.manual_seed(0)
    steps = {name: make(device) for name, make in STEPS.items()}
    usual = microseconds(steps, device)
    # For a GPU, autograd hands the backward pass to a thread of its own. This shows that cost.
    with torch.autograd.set_multithreading_enabled(False):
        one_thread = microseconds(steps, device)
    columns = ["µs", "its µs", "ratio"]
    rows: list[Row] = [["call", "beside", *columns, *(f"{name}, one thread" for name in columns)]]
    for ours, built_in in COMPARISONS:
        row: Row = [ours, built_in]
        for times in (usual, one_thread):
            ratio = times[ours] / times[built_in]
            row += [f"{times[ours]:.0f}", f"{times[built_in]:.0f}", f"{ratio:.2f}"]
        rows.append(row)
    return rows
