"""Runs a program on the drop-ins: `python -m kernelyard.addernet.compat PROGRAM ARGUMENTS`."""

from .._runtime.launcher import launch

if __name__ == "__main__":
    launch("kernelyard.addernet.compat", replaces=["adder", "adder_cuda"])
