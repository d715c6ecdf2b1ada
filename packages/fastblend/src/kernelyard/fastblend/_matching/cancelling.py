"""Lets a host program stop a job between two kernels.

A job matches many frames before it yields the first, which can take minutes on a CPU. Python lets
Ctrl-C through in that time, but a program that runs the job on a thread of its own has to be asked.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], object] | None] = ContextVar("check", default=None)


@contextmanager
def cancelled_by(check: Callable[[], object]) -> Iterator[None]:
    """Within the block, this thread's matching calls `check`, which raises to stop it."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def stop_if_cancelled() -> None:
    if (check := _check.get()) is not None:
        check()
