"""Runs a program on the drop-ins: `python -m kernelyard.fastblend.compat PROGRAM ARGUMENTS`."""

from .._runtime.launcher import launch

if __name__ == "__main__":
    launch("kernelyard.fastblend.compat", replaces=["diffsynth"])
