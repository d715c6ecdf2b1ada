"""Reading ahead and writing behind, with a bound on what waits in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

# From 3.13 on, Python can count only the cores that this process may use.
_CORES = getattr(os, "process_cpu_count", os.cpu_count)() or 1
WORKERS = min(_CORES, 16)  # threads that read or write pictures
CONVERTERS = min(WORKERS, 4)  # threads that decode a video, or convert its colours
_MOST_AHEAD = 12  # results that wait to be taken
_MOST_BEHIND = 36  # calls that wait to be made


@contextmanager
def pool_of(workers: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its waiting work when the block is left, so that Ctrl-C is quick."""
    pool = ThreadPoolExecutor(workers, "kernelyard-fastblend")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def mapped_ahead(
    function: Callable[[_T], _R], items: Iterable[_T], workers: int
) -> Generator[_R, None, None]:
    """`map`, with threads that work ahead of the reader. One worker makes the calls in order."""
    waiting: deque[Future[_R]] = deque()
    with pool_of(workers) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= _MOST_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def working_behind(workers: int) -> Iterator[Callable[..., None]]:
    """Yields `submit(function, *arguments)`, which has a thread make the call.

    An error in such a call is raised by a later `submit`, or at the end of the block.
    """
    waiting: deque[Future[Any]] = deque()
    with pool_of(workers) as pool:

        def submit(function: Callable[..., object], *arguments: object) -> None:
            waiting.append(pool.submit(function, *arguments))
            while waiting and (waiting[0].done() or len(waiting) > _MOST_BEHIND):
                waiting.popleft().result()

        yield submit
        for future in waiting:
            future.result()
