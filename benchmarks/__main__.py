"""Prints a Markdown table for each plugin. docs/benchmarks.md explains the columns."""

import argparse
import importlib
import re
import warnings
from collections.abc import Iterable

import torch

from . import harness

PLUGINS = ["splat_raster", "pointops_rpe", "fastblend", "addernet"]
COLUMNS = ["workload", "operation", "ms", "peer ms", "ratio"]
GPU_COLUMNS = ["GPU ms", "peer GPU ms", "of limit", "MiB", "peer MiB"]


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def show(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def run_case(
    workload: str, case: harness.Case, options: argparse.Namespace, notes: dict[str, None]
) -> None:
    ours = harness.measure(case.ours, options.device)
    peer = None
    try:
        if options.peers:
            run_peer = case.make_peer()
            difference = harness.disagreement(case.ours(), run_peer())
            if not difference <= harness.MAX_DISAGREEMENT:
                raise SystemExit(
                    f"{workload} {case.operation}: the peer differs by {difference:.2g}"
                )
            peer = harness.measure(run_peer, options.device)
    except harness.Unavailable as reason:
        notes[f"No peer: {reason}."] = None

    on_gpu = options.device.type == "cuda"
    peer_ms, mark = peer.call_ms if peer else None, ""
    recorded = case.recorded_ms if on_gpu and "H200" in torch.cuda.get_device_name() else None
    if recorded and (peer_ms is None or recorded < peer_ms):
        peer_ms, mark = recorded, "†"
        notes["† The peer's recorded H200 time, used where this run has none as fast."] = None
    cells = [workload, case.operation, show(ours.call_ms), show(peer_ms) + mark]
    cells.append(f"{peer_ms / ours.call_ms:.1f}x" if peer_ms else "-")
    if on_gpu:
        share = harness.limit_ms(case.work) / ours.gpu_ms if ours.gpu_ms else None
        cells += [show(ours.gpu_ms), show(peer.gpu_ms if peer else None), show(share, ".0%")]
        cells += [show(ours.peak_mib, ".0f"), show(peer.peak_mib if peer else None, ".0f")]
    print_row(cells)
    if options.profile:
        for name, milliseconds in ours.kernels_ms.items():
            short = re.sub(r"void |\(anonymous namespace\)::|\w+::", "", name).split("(")[0]
            print(f"    {1e3 * milliseconds:8.1f} us  {short[:70]}")


def run_plugin(plugin: str, options: argparse.Namespace) -> None:
    suite = importlib.import_module(f".{plugin}", __package__)
    backend = importlib.import_module(f"kernelyard.{plugin}").backend(options.device)
    on_gpu = options.device.type == "cuda"
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    print(f"\n### {plugin}\n\n{backend}, {where}, torch {torch.__version__}. {suite.METHOD}\n")
    columns = COLUMNS + GPU_COLUMNS * on_gpu
    print_row(columns)
    print_row(["---"] * len(columns))
    notes: dict[str, None] = {}
    for workload in suite.GPU_WORKLOADS if on_gpu else suite.CPU_WORKLOADS:
        if not re.search(options.only, workload):
            continue
        torch.manual_seed(0)
        try:
            for case in suite.cases(workload, options.device):
                run_case(workload, case, options, notes)
        except harness.Unavailable as reason:
            notes[f"Skipped {workload}: {reason}."] = None
    for note in notes:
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
    for plugin in options.plugins or PLUGINS:
        run_plugin(plugin, options)


if __name__ == "__main__":
    main()
