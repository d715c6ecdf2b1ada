"""`cdist` beside torch's."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from kernelyard.addernet import cdist

from ..harness import Case, Work, compiled, size_of
from .peers import compiled_call
from .workloads import Distances


def _broadcast(x1: Tensor, x2: Tensor) -> Tensor:
    return (x1[:, None] - x2).abs().sum(2)


def cases(shape: Distances, device: torch.device) -> Iterator[Case]:
    x1 = torch.randn(shape.rows, shape.features, device=device)
    x2 = torch.randn(shape.other_rows, shape.features, device=device)
    grad = torch.randn(shape.rows, shape.other_rows, device=device)
    terms, moved = grad.numel() * shape.features, size_of(x1, x2, grad)
    yield Case(
        "forward",
        partial(cdist, x1, x2),
        lambda: partial(torch.cdist, x1, x2, p=1),
        Work(moved, 2 * terms),
    )
    yield Case(
        "the same, beside torch.compile",
        partial(cdist, x1, x2),
        compiled_call(_broadcast, x1, x2),
        Work(moved, 2 * terms),
    )

    inputs = [x.detach().requires_grad_() for x in (x1, x2)]

    def both_passes(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        distances = function(*inputs)
        return distances, *torch.autograd.grad(distances, inputs, grad)

    ours, work = partial(both_passes, cdist), Work(3 * moved, (2 + 3 + 3) * terms)
    yield Case(
        "forward + backward", ours, lambda: partial(both_passes, partial(torch.cdist, p=1)), work
    )
    yield Case(
        "both, beside torch.compile", ours, lambda: partial(both_passes, compiled(_broadcast)), work
    )
