"""Runs a program on the drop-ins: `python -m kernelyard.pointops_rpe.compat PROGRAM ARGUMENTS`."""

from .._runtime.launcher import launch
from ._install import PACKAGES

if __name__ == "__main__":
    launch("kernelyard.pointops_rpe.compat", replaces=PACKAGES)
