"""Reading ahead and writing behind, with a bound on what waits in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

WORKERS = min(len(os.sched_getaffinity(0)), 16)
CONVERTERS = min(WORKERS, 4)
_WAITING = 12


@contextmanager
def pool_of(workers: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(workers, "kernelyard-fastblend")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def mapped_ahead(
    function: Callable[[_T], _R], items: Iterable[_T], workers: int
) -> Generator[_R, None, None]:
    """`map`, in order. With one worker, the calls are in order too."""
    waiting: deque[Future[_R]] = deque()
    with pool_of(workers) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= _WAITING:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def working_behind(workers: int) -> Iterator[Callable[..., None]]:
    """Gives `submit(function, *arguments)`. An error is raised by a later call, or at the end."""
    waiting: deque[Future[Any]] = deque()
    with pool_of(workers) as pool:

        def submit(function: Callable[..., object], *arguments: object) -> None:
            waiting.append(pool.submit(function, *arguments))
            while waiting and (waiting[0].done() or len(waiting) > 3 * _WAITING):
                waiting.popleft().result()

        yield submit
        for future in waiting:
            future.result()
