"""The current figures, as benchmarks/results/{gpu,cpu}/NAME.csv. The manual is made from them."""

import csv
import datetime
import importlib.metadata
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch

FOLDER = Path(__file__).resolve().parents[1] / "results"
ORIGIN_COLUMNS = ["machine", "versions", "commit", "date"]
_PEER_PACKAGES = ("diffsynth", "fused_ssim", "gsplat")

Kind = Literal["gpu", "cpu"]
Result = dict[str, str]  # a row, by the names of its columns


def kind_of(device: torch.device) -> Kind:
    return "gpu" if device.type == "cuda" else "cpu"


def machine_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name()
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    level, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    processor = named[1] if named else platform.machine()
    return f"{processor} ({level}, {threads} thread{'s' * (threads > 1)})"


def _origin(device: torch.device) -> list[str]:
    versions = [f"torch {torch.__version__.partition('+')[0]}"]
    if device.type == "cuda":
        versions.append(f"CUDA {torch.version.cuda}")
    installed = importlib.metadata.packages_distributions()
    versions += [
        f"{name} {importlib.metadata.version(installed[name][0])}"
        for name in _PEER_PACKAGES
        if name in sys.modules and name in installed
    ]
    # Through a shell, so that a copy of the tree with no Git gives no commit, and no error.
    commit = subprocess.run(
        "git rev-parse --short HEAD", shell=True, cwd=Path(__file__).parent, capture_output=True
    ).stdout.decode()
    return [machine_of(device), ", ".join(versions), commit.strip(), str(datetime.date.today())]


def load_results(kind: Kind, name: str) -> list[Result]:
    with (FOLDER / kind / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def save_results(name: str, table: Sequence[Sequence[object]], device: torch.device) -> None:
    """Stores a heading and its rows, each with where and when it was measured.

    They take the place of the stored rows that have the same first cell. Other rows stay, so a
    suite can be run a workload at a time, unless its columns have changed.
    """
    heading, *rows = ([*map(str, row)] for row in table)
    if not rows:
        return
    columns, origin = heading + ORIGIN_COLUMNS, _origin(device)
    path = FOLDER / kind_of(device) / f"{name}.csv"
    stored = load_results(kind_of(device), name) if path.exists() else []
    by_workload: dict[str, list[list[str]]] = {}
    for result in stored:
        if list(result) == columns:
            by_workload.setdefault(result[columns[0]], []).append([*result.values()])
    for workload in dict.fromkeys(row[0] for row in rows):
        by_workload[workload] = [row + origin for row in rows if row[0] == workload]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([columns, *(row for each in by_workload.values() for row in each)])
