"""How a call is timed."""

import inspect
import statistics
import time
import types
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

BATCH = 10  # calls between two CUDA events, unless a plugin's kernels.py has a BATCH of its own

Run = Callable[[], Any]  # returns a tensor or a sequence of them


@dataclass
class Timing:
    call_ms: float
    peak_mib: float | None = None


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compiled(function: Any) -> Callable[..., Any]:
    """`torch.compile` at its best: static shapes, and a code object with one cache entry."""
    function = inspect.unwrap(function)
    own = types.FunctionType(
        function.__code__.replace(), function.__globals__, None, function.__defaults__
    )
    own.__kwdefaults__ = function.__kwdefaults__
    return torch.compile(own, dynamic=False, fullgraph=True)


def graphed(run: Run) -> Run:
    """Captures `run` in a CUDA graph, and returns a function that replays it."""
    run()  # libraries choose their kernels in a first call, which cannot be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run()

    def replay(_inputs: Run = run) -> Any:  # holds the inputs, which the graph does not
        graph.replay()
        return results

    return replay


def _time_on_cpu(run: Run) -> Timing:
    run()
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return Timing(1e3 * statistics.median(times))


def _time_on_gpu(run: Run, batch: int) -> Timing:
    least_batches, least_ms = (7, 100) if batch > 1 else (30, 300)
    for _ in range(10):
        run()
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    while len(times) < least_batches or sum(times) * batch < least_ms:
        start.record()
        for _ in range(batch):
            run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / batch)
    return Timing(statistics.median(times), (torch.cuda.max_memory_allocated() - before) / 2**20)


def timed(run: Run) -> tuple[Any, float]:
    """One long call's result, and its seconds until the GPU has finished too."""
    start, result = time.perf_counter(), run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def measure(run: Run, device: torch.device, batch: int = BATCH) -> Timing:
    """The median time of a call. On a GPU, `batch` calls in a row make one sample."""
    return _time_on_gpu(run, batch) if device.type == "cuda" else _time_on_cpu(run)


def kernel_times(run: Run) -> dict[str, float]:
    """Milliseconds on the GPU for each kernel of a call. The profiler slows all later launches."""
    calls = 5
    run()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
    times: dict[str, float] = defaultdict(float)
    for event in profile.events():
        if event.device_type.name == "CUDA":
            times[event.name] += event.device_time / 1e3 / calls
    return times
