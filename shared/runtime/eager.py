"""Keeps `torch.compile` out of long loops, and out of code that calls kernels directly."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .torch_internals import may_be_compiling

P = ParamSpec("P")
T = TypeVar("T")


def eager(function: Callable[P, T]) -> Callable[P, T]:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""
    disabled: Callable[P, T] | None = None  # made once, on the first call that needs it

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        nonlocal disabled
        if not may_be_compiling():
            return function(*arguments, **options)
        if is_dynamo_compiling():  # it would lose the assignment below, at its graph break
            return torch.compiler.disable(function)(*arguments, **options)
        if disabled is None:
            disabled = torch.compiler.disable(function)
        return disabled(*arguments, **options)

    return call


def eagerly(frames: Iterator[Tensor]) -> Iterator[Tensor]:
    """Yields the generator's frames, and keeps the compiler out of the work that makes each."""
    take = eager(lambda: next(frames, None))
    while (frame := take()) is not None:
        yield frame
