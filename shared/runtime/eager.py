"""Keeping `torch.compile` out of long loops, and out of kernels' calls that are no operator."""

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")


def eager(function: Callable[P, T]) -> Callable[P, T]:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        loaded = "torch._dynamo" in sys.modules
        chosen: Callable[P, T] = torch.compiler.disable(function) if loaded else function
        return chosen(*arguments, **options)

    return call


def eagerly(frames: Iterator[Tensor]) -> Iterator[Tensor]:
    """The same for the work that each frame asks of a generator."""
    take = eager(lambda: next(frames, None))
    while (frame := take()) is not None:
        yield frame
