"""Prints a Markdown table for each plugin. docs/benchmarks.md explains the columns."""

import argparse
import importlib
import re
import sys
import warnings
from dataclasses import dataclass
from types import ModuleType

import torch

from . import harness
from .harness import print_row

PLUGINS = ["splat_raster", "pointops_rpe", "fastblend", "addernet"]
COLUMNS = ["workload", "operation", "ms", "peer ms", "ratio"]
GPU_COLUMNS = ["GPU ms", "peer GPU ms", "of limit", "MiB", "peer MiB"]


@dataclass
class Result:
    workload: str
    case: harness.Case
    ours: harness.Timing
    run_peer: harness.Run | None = None
    peer: harness.Timing | None = None


def time_case(
    workload: str, case: harness.Case, batch: int, options: argparse.Namespace, notes: set[str]
) -> Result:
    result = Result(workload, case, harness.measure(case.ours, options.device, batch))
    if not options.peers:
        return result
    try:
        result.run_peer = case.make_peer()
    except harness.Unavailable as reason:
        notes.add(f"No peer: {reason}.")
        return result
    if case.tolerance is not None:
        difference = harness.disagreement(case.ours(), result.run_peer())
        if not difference <= case.tolerance:
            raise SystemExit(f"{workload} {case.operation}: the peer differs by {difference:.2g}")
    result.peer = harness.measure(result.run_peer, options.device, batch)
    return result


def time_suite(suite: ModuleType, options: argparse.Namespace) -> tuple[list[Result], set[str]]:
    results: list[Result] = []
    notes: set[str] = set()
    for workload in suite.GPU_WORKLOADS if options.device.type == "cuda" else suite.CPU_WORKLOADS:
        if not re.search(options.only, workload):
            continue
        print(f"timing {suite.__name__} {workload}", file=sys.stderr)
        torch.manual_seed(0)
        try:
            results += [
                time_case(workload, case, getattr(suite, "BATCH", harness.BATCH), options, notes)
                for case in suite.cases(workload, options.device)
            ]
        except harness.Unavailable as reason:
            notes.add(f"Skipped {workload}: {reason}.")
    return results, notes


def show(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def print_result(result: Result, options: argparse.Namespace, notes: set[str]) -> None:
    case, ours, peer = result.case, result.ours, result.peer
    on_gpu = options.device.type == "cuda"
    peer_ms = peer.call_ms if peer else None
    peer_cell = show(peer_ms)
    if recorded := harness.faster_record(case.recorded_ms, peer_ms, options.device):
        peer_ms, peer_cell = recorded, f"{peer_cell} ({recorded:g})"
        notes.add(
            "In brackets: the peer's recorded H200 time, where that is faster. The ratio uses it."
        )
    cells = [result.workload, case.operation, show(ours.call_ms), peer_cell]
    cells.append(f"{peer_ms / ours.call_ms:.1f}x" if peer_ms else "-")
    if not on_gpu:
        print_row(cells)
        return
    kernels = harness.kernel_times(case.ours)
    gpu_ms = sum(kernels.values()) or None
    peer_gpu_ms = sum(harness.kernel_times(result.run_peer).values()) if result.run_peer else None
    cells += [
        show(gpu_ms),
        show(peer_gpu_ms),
        show(gpu_ms and harness.limit_ms(case.work) / gpu_ms, ".0%"),
    ]
    print_row([*cells, show(ours.peak_mib, ".0f"), show(peer.peak_mib if peer else None, ".0f")])
    for name, milliseconds in kernels.items() if options.profile else ():
        short = (
            re.sub(r"void |\(anonymous namespace\)::|\w+::", "", name)
            .replace("(Form)", "")
            .split("(")[0]
        )
        print(f"    {1e3 * milliseconds:8.1f} us  {short[:70]}")


def run(plugins: list[str], options: argparse.Namespace) -> None:
    suites = {plugin: importlib.import_module(f".{plugin}", __package__) for plugin in plugins}
    # All timing comes first, because printing a result starts the profiler.
    timed = {plugin: time_suite(suite, options) for plugin, suite in suites.items()}
    on_gpu = options.device.type == "cuda"
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    columns = COLUMNS + GPU_COLUMNS * on_gpu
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("plugins", nargs="*", metavar="PLUGIN", help=f"any of {', '.join(PLUGINS)}")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    parser.add_argument("--only", default="", metavar="REGEX", help="workloads to run")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--profile", action="store_true", help="list each GPU kernel's time")
    options = parser.parse_args()
    if unknown := set(options.plugins) - set(PLUGINS):
        parser.error(f"no such plugin: {', '.join(sorted(unknown))}")
    options.device = torch.device(
        "cuda" if torch.cuda.is_available() and not options.cpu else "cpu"
    )
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    run(options.plugins or PLUGINS, options)


if __name__ == "__main__":
    main()
