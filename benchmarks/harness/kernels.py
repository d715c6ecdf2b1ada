"""Times the cases of plugins' kernels.py, and prints a table for each plugin.

Such a module has `METHOD`, `GPU_WORKLOADS`, `CPU_WORKLOADS` and `cases(workload, device)`.
"""

import importlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import torch

from .cases import Case, disagreement
from .inputs import NotInstalled, Unavailable
from .limits import limit_ms
from .records import faster_record
from .results import machine_of
from .tables import Row, print_table
from .timing import BATCH, Run, Timing, kernel_times, measure

CPU_COLUMNS: Row = ["workload", "operation", "ms", "peer ms", "ratio"]
GPU_COLUMNS: Row = [
    *("workload", "operation", "ms", "peer ms", "recorded ms", "ratio"),
    *("GPU ms", "peer GPU ms", "of limit", "MiB", "peer MiB"),
]


@dataclass(frozen=True)
class Options:
    device: torch.device
    only: str  # a regular expression for the workloads to run
    peers: bool
    profile: bool
    needs_peers: bool  # whether one that is not installed ends the run


@dataclass
class Result:
    workload: str
    case: Case
    ours: Timing
    run_peer: Run | None = None
    peer: Timing | None = None


def time_case(workload: str, case: Case, batch: int, options: Options, notes: set[str]) -> Result:
    result = Result(workload, case, measure(case.ours, options.device, batch))
    if not options.peers:
        return result
    try:
        result.run_peer = case.make_peer()
    except Unavailable as reason:
        if options.needs_peers and isinstance(reason, NotInstalled):
            raise SystemExit(f"--save stores whole rows, but {reason}") from None
        notes.add(f"No peer: {reason}.")
        return result
    if case.tolerance is not None:
        difference = disagreement(case.ours(), result.run_peer())
        if not difference <= case.tolerance:
            raise SystemExit(f"{workload} {case.operation}: the peer differs by {difference:.2g}")
    result.peer = measure(result.run_peer, options.device, batch)
    return result


def time_suite(suite: ModuleType, options: Options) -> tuple[list[Result], set[str]]:
    results: list[Result] = []
    notes: set[str] = set()
    for workload in suite.GPU_WORKLOADS if options.device.type == "cuda" else suite.CPU_WORKLOADS:
        if not re.search(options.only, workload):
            continue
        print(f"timing {suite.__name__} {workload}", file=sys.stderr)
        torch.manual_seed(0)
        try:
            results += [
                time_case(workload, case, getattr(suite, "BATCH", BATCH), options, notes)
                for case in suite.cases(workload, options.device)
            ]
        except Unavailable as reason:
            notes.add(f"Skipped {workload}: {reason}.")
    return results, notes


def show(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def _ratio(peer_ms: float | None, ms: float) -> str:
    return f"{peer_ms / ms:.1f}x" if peer_ms else "-"


def _cpu_rows(results: list[Result]) -> Iterator[Row]:
    yield CPU_COLUMNS
    for result in results:
        ms, peer_ms = result.ours.call_ms, result.peer.call_ms if result.peer else None
        yield [result.workload, result.case.operation, show(ms), show(peer_ms), _ratio(peer_ms, ms)]


def _gpu_rows(results: list[Result], options: Options) -> Iterator[Row]:
    yield GPU_COLUMNS
    for result in results:
        case, ours, peer = result.case, result.ours, result.peer
        peer_ms = peer.call_ms if peer else None
        record = faster_record(case.record, peer_ms, options.device)
        kernels = kernel_times(case.ours)
        gpu_ms = sum(kernels.values()) or None
        yield [
            result.workload,
            case.operation,
            show(ours.call_ms),
            show(peer_ms),
            show(record.ms if record else None, "g"),
            _ratio(record.ms if record else peer_ms, ours.call_ms),
            show(gpu_ms),
            show(sum(kernel_times(result.run_peer).values()) if result.run_peer else None),
            show(gpu_ms and limit_ms(case.work) / gpu_ms, ".0%"),
            show(ours.peak_mib, ".0f"),
            show(peer.peak_mib if peer else None, ".0f"),
        ]
        if options.profile:
            _print_profile(kernels)


def _print_profile(kernels: dict[str, float]) -> None:
    for name, milliseconds in kernels.items():
        short = re.sub(r"void |\(anonymous namespace\)::|\w+::|\(Form\)", "", name).split("(")[0]
        print(f"    {1e3 * milliseconds:8.1f} us  {short[:70]}")


def print_kernel_tables(suites: dict[str, ModuleType], options: Options) -> dict[str, list[Row]]:
    """From each plugin's kernels.py to its table, both under the plugin's name."""
    # All timing comes first, because printing a result starts the profiler.
    timed = {plugin: time_suite(suite, options) for plugin, suite in suites.items()}
    device, tables = options.device, {}
    for plugin, (results, notes) in timed.items():
        backend = importlib.import_module(f"kernelyard.{plugin}").backend(device)
        print(f"\n### {plugin}\n\n{backend}, {machine_of(device)}, torch {torch.__version__}.")
        print(suites[plugin].METHOD)
        rows = _gpu_rows(results, options) if device.type == "cuda" else _cpu_rows(results)
        tables[plugin] = print_table(rows)
        for note in sorted(notes):
            print(f"\n{note}")
    return tables
