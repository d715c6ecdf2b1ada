"""Prints Markdown tables of times. docs/benchmarks/index.md explains the columns."""

import argparse
import importlib
import os
import warnings
from types import ModuleType

import torch

from . import host
from .harness import Unavailable, default_device, print_table, save_results
from .harness.kernels import Options, print_kernel_tables
from .harness.results import machine_of

# Beside "kernels", each plugin's suites are the whole jobs that its jobs.py has tables for.
JOBS = {
    "splat_raster": [
        *("fox", "banana", "half", "recipe", "qualities", "untidy", "memory", "loading"),
        *("inference", "viewer", "watching", "sog"),
    ],
    "pointops_rpe": ["training", "survey", "labelling"],
    "fastblend": [
        "matcher",
        "modes",
        "files",
        "encoder",
        "paint",
        "depths",
        "delivery",
        "cpu",
        "memory",
    ],
    "addernet": [],
}
_CPU_JOBS = {"loading", "cpu"}  # on any machine
_HOST_HELP = "host: tiny calls beside torch's own, which shows what a call costs; it takes --cpu"


def _module(plugin: str, name: str) -> ModuleType:
    """Imported late, so that only the plugins that are named need to be installed."""
    return importlib.import_module(f".{plugin}.{name}", __package__)


def _parser() -> argparse.ArgumentParser:
    suites = [f"  {plugin}: {' '.join(['kernels', *jobs])}" for plugin, jobs in JOBS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        usage="%(prog)s [PLUGIN ... | PLUGIN SUITE ... | host] [options]",
        description=__doc__,
        epilog="\n".join(
            ["plugins and their suites, of which kernels is the default:", *suites, "", _HOST_HELP]
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "--save", action="store_true", help="store the rows in benchmarks/results/, for the manual"
    )
    add = parser.add_argument_group("for the suite kernels").add_argument
    add("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    add("--only", default="", metavar="REGEX", help="workloads to run")
    add("--no-peers", dest="peers", action="store_false")
    add("--profile", action="store_true", help="list each GPU kernel's time")
    add = parser.add_argument_group("for fastblend's suite modes").add_argument
    add("--peer-seeds", type=int, metavar="N", help="runs of the peer a row (3); 0: its record")
    return parser


def _device(arguments: argparse.Namespace) -> torch.device:
    return torch.device("cpu") if arguments.cpu else default_device()


def _run_kernels(plugins: list[str], arguments: argparse.Namespace) -> None:
    options = Options(
        _device(arguments),
        only=arguments.only,
        peers=arguments.peers,
        profile=arguments.profile,
        needs_peers=arguments.save,
    )
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    suites = {plugin: _module(plugin, "kernels") for plugin in plugins}
    for plugin, table in print_kernel_tables(suites, options).items():
        if arguments.save:
            save_results(f"{plugin}/kernels", table, options.device)


def _run_jobs(plugin: str, jobs: list[str], arguments: argparse.Namespace) -> None:
    tables = _module(plugin, "jobs").tables(arguments)
    for job in jobs:
        try:
            table = print_table(tables[job]())
        except Unavailable as reason:
            raise SystemExit(f"Skipped: {reason}.") from None
        if arguments.save:
            device = torch.device("cpu") if job in _CPU_JOBS else default_device()
            save_results(f"{plugin}/{job}", table, device)


def _run_host(arguments: argparse.Namespace) -> None:
    device = _device(arguments)
    print(f"{machine_of(device)}, torch {torch.__version__}. {host.METHOD}")
    table = print_table(host.table(device))
    if arguments.save:
        save_results("host", table, device)


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    if limits := os.environ.get("KERNELYARD_GPU_LIMITS"):
        print(f"Our kernels, and no others, run under KERNELYARD_GPU_LIMITS={limits}.")
    if arguments.save and (limits or not arguments.peers):
        parser.error("--save stores whole rows, so it needs the peers and no KERNELYARD_GPU_LIMITS")
    if arguments.names == ["host"]:
        _run_host(arguments)
        return
    plugin, *rest = names = arguments.names or list(JOBS)
    if plugin not in JOBS:
        parser.error(f"no such plugin: {plugin}")
    if rest == ["kernels"]:
        _run_kernels([plugin], arguments)
    elif all(name in JOBS for name in rest):
        _run_kernels(names, arguments)
    elif not all(name in JOBS[plugin] for name in rest):
        parser.error(
            f"after {plugin}, expected plugins, or kernels alone, or any of {JOBS[plugin]}"
        )
    elif arguments.cpu or arguments.only or arguments.profile or not arguments.peers:
        parser.error("--cpu, --only, --no-peers and --profile apply to the suite kernels alone")
    else:
        _run_jobs(plugin, rest, arguments)


if __name__ == "__main__":
    main()
