"""What a benchmark is, and how one is measured."""

import functools
import os
import statistics
import time
import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SHARED = Path(os.environ.get("KERNELYARD_SHARED") or Path(__file__).resolve().parents[2] / "shared")
BATCH = 10  # calls between two events, unless a suite has its own

Run = Callable[[], Any]  # returns a tensor or a sequence of them
Row = list[object]


class Unavailable(Exception):
    """A peer or a workload's data is not on this machine."""


def shared_file(path: str) -> Path:
    if not (SHARED / path).is_file():
        raise Unavailable(f"needs {path} in ../shared or $KERNELYARD_SHARED")
    return SHARED / path


@dataclass(frozen=True)
class Work:
    """The least that an operation must do. The slowest of the three is its hardware limit."""

    memory_bytes: float = 0
    lane_instructions: float = 0
    on_chip_bytes: float = 0


@dataclass
class Case:
    operation: str
    ours: Run
    make_peer: Callable[[], Run]  # may raise Unavailable
    work: Work
    recorded_ms: float | None = None  # the peer's time on an H200, from the design's measurements
    tolerance: float | None = 1e-3  # of the disagreement; None if the peer computes something else


@dataclass
class Timing:
    call_ms: float
    peak_mib: float | None = None


def faster_record(
    recorded: float | None, measured: float | None, device: torch.device
) -> float | None:
    """A peer's recorded time, where it beats this run's on the card that it was recorded with."""
    if not recorded or (measured and measured <= recorded):
        return None
    return recorded if device.type == "cuda" and "H200" in torch.cuda.get_device_name() else None


def size_of(*tensors: Tensor) -> int:
    return sum(x.numel() * x.element_size() for x in tensors)


def compiled(function: Any) -> Callable[..., Any]:
    """`torch.compile` at its best: static shapes, and a code object with one cache entry."""
    own = types.FunctionType(
        function.__code__.replace(), function.__globals__, None, function.__defaults__
    )
    own.__kwdefaults__ = function.__kwdefaults__
    return torch.compile(own, dynamic=False, fullgraph=True)


def graphed(run: Run) -> Run:
    """As a CUDA graph. Libraries choose their kernels in a first call, which cannot be captured."""
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run()

    def replay(_inputs: Run = run) -> Any:  # the graph does not keep them alive
        graph.replay()
        return results

    return replay


def disagreement(ours: Any, peer: Any) -> float:
    """The largest relative L2 difference between two runs' results."""
    lists = ([x] if isinstance(x, Tensor) else x for x in (ours, peer))
    pairs = (
        (a.detach().double().flatten(), b.detach().double().flatten())
        for a, b in zip(*lists, strict=True)
    )
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max())


def _time_on_cpu(run: Run) -> Timing:
    run()
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return Timing(1e3 * statistics.median(times))


def _time_on_gpu(run: Run, batch: int = BATCH) -> Timing:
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


def measure(run: Run, device: torch.device, batch: int) -> Timing:
    return _time_on_gpu(run, batch) if device.type == "cuda" else _time_on_cpu(run)


def kernel_times(run: Run) -> dict[str, float]:
    """Milliseconds on the GPU for each kernel of a call. Every later launch is slower for it."""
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


@functools.cache
def gpu_rates() -> Work:
    """What the GPU can do in a second: a measured copy, and its units at their top clock."""
    source = torch.randn(2**27, device="cuda")
    target = torch.empty_like(source)
    seconds = _time_on_gpu(lambda: target.copy_(source)).call_ms / 1e3
    gpu = torch.cuda.get_device_properties(0)
    cycles = gpu.multi_processor_count * getattr(gpu, "clock_rate", float("inf")) * 1e3
    lanes = 64 if (gpu.major, gpu.minor) <= (8, 0) else 128
    return Work(size_of(source, target) / seconds, cycles * lanes, cycles * 128)


def limit_ms(work: Work) -> float:
    rates = gpu_rates()
    return 1e3 * max(
        work.memory_bytes / rates.memory_bytes,
        work.lane_instructions / rates.lane_instructions,
        work.on_chip_bytes / rates.on_chip_bytes,
    )


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_tables(tables: Iterable[Iterable[Row]]) -> None:
    """The first row of each is its heading."""
    try:
        for table in tables:
            print()
            for number, row in enumerate(table):
                print_row(map(str, row))
                if not number:
                    print_row(["---"] * len(row))
    except Unavailable as reason:
        raise SystemExit(f"Skipped: {reason}.") from None
