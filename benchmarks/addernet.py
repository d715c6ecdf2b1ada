"""The layers of ResNet-20 (c1 to c7) and of ResNet-18 and 50 (i1 to i7)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernelyard.addernet import _ops, adder2d, reference

from .harness import Case, Run, Work, compiled, size_of

METHOD = "The peer is `torch.compile` of the reference. The weight gradient is the raw one."

# N, C, H = W, M, K, stride; then the peer's recorded forward, input and weight gradient.
LAYERS = {
    "c1": ((256, 16, 32, 16, 3, 1), (0.63, 2.02, 0.40)),
    "c2": ((256, 16, 32, 32, 3, 2), (0.35, 0.38, 0.28)),
    "c3": ((256, 32, 16, 32, 3, 1), (0.60, 2.03, 0.40)),
    "c4": ((256, 32, 16, 64, 3, 2), (0.19, 0.48, 0.23)),
    "c5": ((256, 64, 8, 64, 3, 1), (0.53, 1.16, 0.40)),
    "c6": ((256, 16, 32, 32, 1, 2), (0.029, 0.088, 0.033)),
    "c7": ((256, 32, 16, 64, 1, 2), (0.036, 0.067, 0.043)),
    "i1": ((32, 64, 56, 64, 3, 1), (6.77, 12.6, 6.92)),
    "i2": ((32, 64, 56, 128, 3, 2), (2.22, 1.70, 3.95)),
    "i3": ((32, 256, 14, 256, 3, 1), (8.28, 2.26, 5.73)),
    "i4": ((32, 512, 7, 512, 3, 1), (8.13, 3.70, 7.22)),
    "i5": ((32, 256, 56, 64, 1, 1), (0.89, 2.89, 1.48)),
    "i6": ((32, 256, 14, 1024, 1, 1), (1.03, 0.78, 1.08)),
    "i7": ((32, 512, 28, 1024, 1, 2), (1.91, 2.14, 8.69)),
}
SMALL_LAYERS = {"c3, N = 32": (32, 32, 16, 32, 3, 1), "tiny": (2, 4, 8, 6, 3, 1)}
GPU_WORKLOADS = [*LAYERS, "tiny"]
CPU_WORKLOADS = list(SMALL_LAYERS)


def _peer(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Run]:
    return lambda: partial(compiled(function), *arguments, **options)


def _training_step(x: Tensor, w: Tensor, g: Tensor, stride: int, padding: int, work: Work) -> Case:
    """Forward and backward through autograd, on both sides."""

    def step(layer: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        y = layer(x, w, None, stride, padding)
        return y, *torch.autograd.grad(y, (x, w), g)

    def make_peer() -> Run:
        forward, of_input, of_weight = map(
            compiled, (reference.adder2d, reference.input_gradient, reference.weight_gradient)
        )

        class Layer(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *arguments: Any) -> Any:
                return forward(*arguments)

            @staticmethod
            def backward(ctx: Any, grad: Tensor) -> Any:
                arguments = (grad, x, w, stride, padding)
                return of_input(*arguments), of_weight(*arguments), None, None, None

        return partial(step, Layer.apply)

    x.requires_grad_(), w.requires_grad_()
    return Case("forward + backward", partial(step, adder2d), make_peer, work)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    shape, recorded = LAYERS.get(workload) or (SMALL_LAYERS[workload], (None, None, None))
    batch, channels, side, filters, kernel, stride = shape
    padding = kernel // 2
    x = torch.randn(batch, channels, side, side, device=device).relu()
    w = torch.randn(filters, channels, kernel, kernel, device=device)
    g = torch.randn_like(adder2d(x, w, None, stride, padding))
    terms, moved = g.numel() * w[0].numel(), size_of(x, w, g)
    if workload == "tiny":
        yield _training_step(x, w, g, stride, padding, Work(3 * moved, 5 * terms))
        return

    window = ([stride] * 2, [padding] * 2, [1, 1], 1)
    yield Case(
        "forward",
        partial(adder2d, x, w, None, stride, padding),
        _peer(reference.adder2d, x, w, None, stride, padding),
        Work(moved, 2 * terms),
        recorded[0],
    )
    yield Case(
        "input gradient",
        partial(_ops.backward_input, g, x, w, *window),
        _peer(reference.input_gradient, g, x, w, stride, padding),
        Work(moved + size_of(x), 2 * terms),
        recorded[1],
    )
    yield Case(
        "weight gradient",
        partial(_ops.backward_weight, g, x, w, *window, None),
        _peer(reference.weight_gradient, g, x, w, stride, padding, eta=None),
        Work(moved, terms),
        recorded[2],
    )
