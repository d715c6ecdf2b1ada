"""Data and peers that a machine may lack."""

import os
from pathlib import Path

SHARED = Path(os.environ.get("KERNELYARD_SHARED") or Path(__file__).resolve().parents[3] / "shared")


class Unavailable(Exception):
    """A peer or a workload's data is not on this machine."""


class NotInstalled(Unavailable):
    """A peer that could run here is not installed."""


def shared_file(path: str) -> Path:
    if not (SHARED / path).is_file():
        raise Unavailable(f"needs {path} in ../shared or $KERNELYARD_SHARED")
    return SHARED / path
