"""Times the cases of plugins' kernels.py, and prints a table for each plugin.

Such a module has `METHOD`, `GPU_WORKLOADS`, `CPU_WORKLOADS` and `cases(workload, device)`.
"""

import importlib
import re
import sys
from dataclasses import dataclass
from types import ModuleType

import torch

from .cases import Case, disagreement
from .inputs import Unavailable
from .limits import limit_ms
from .records import faster_record
from .tables import print_row
from .timing import BATCH, Run, Timing, kernel_times, measure

COLUMNS = ["workload", "operation", "ms", "peer ms", "ratio"]
GPU_COLUMNS = ["GPU ms", "peer GPU ms", "of limit", "MiB", "peer MiB"]


@dataclass(frozen=True)
class Options:
    device: torch.device
    only: str  # a regular expression for the workloads to run
    peers: bool
    profile: bool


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


def print_result(result: Result, options: Options, notes: set[str]) -> None:
    case, ours, peer = result.case, result.ours, result.peer
    on_gpu = options.device.type == "cuda"
    peer_ms = peer.call_ms if peer else None
    peer_cell = show(peer_ms)
    if record := faster_record(case.record, peer_ms, options.device):
        peer_ms, peer_cell = record.ms, f"{peer_cell} ({record.ms:g})"
        notes.add(
            f"In brackets: the peer's recorded {record.card} time, where that is faster."
            " The ratio uses it."
        )
    cells = [result.workload, case.operation, show(ours.call_ms), peer_cell]
    cells.append(f"{peer_ms / ours.call_ms:.1f}x" if peer_ms else "-")
    if not on_gpu:
        print_row(cells)
        return
    kernels = kernel_times(case.ours)
    gpu_ms = sum(kernels.values()) or None
    peer_gpu_ms = sum(kernel_times(result.run_peer).values()) if result.run_peer else None
    cells += [
        show(gpu_ms),
        show(peer_gpu_ms),
        show(gpu_ms and limit_ms(case.work) / gpu_ms, ".0%"),
    ]
    print_row([*cells, show(ours.peak_mib, ".0f"), show(peer.peak_mib if peer else None, ".0f")])
    if not options.profile:
        return
    for name, milliseconds in kernels.items():
        short = (
            re.sub(r"void |\(anonymous namespace\)::|\w+::", "", name)
            .replace("(Form)", "")
            .split("(")[0]
        )
        print(f"    {1e3 * milliseconds:8.1f} us  {short[:70]}")


def print_kernel_tables(suites: dict[str, ModuleType], options: Options) -> None:
    """`suites` has each plugin's kernels.py under the plugin's name."""
    # All timing comes first, because printing a result starts the profiler.
    timed = {plugin: time_suite(suite, options) for plugin, suite in suites.items()}
    on_gpu = options.device.type == "cuda"
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    columns = COLUMNS + GPU_COLUMNS if on_gpu else COLUMNS
    for plugin, (results, notes) in timed.items():
        backend = importlib.import_module(f"kernelyard.{plugin}").backend(options.device)
        print(f"\n### {plugin}\n\n{backend}, {where}, torch {torch.__version__}.")
        print(f"{suites[plugin].METHOD}\n")
        print_row(columns)
        print_row(["---"] * len(columns))
        for result in results:
            print_result(result, options, notes)
        for note in sorted(notes):
            print(f"\n{note}")
