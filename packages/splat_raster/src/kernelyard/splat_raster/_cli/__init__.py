"""The command `kernelyard-splat`. Each subcommand is a module with `add_options` and `run`.

A subcommand imports the libraries of the extra `train` only when it runs. So `--help` works
without them, and a missing one is reported in one line.
"""

from .._runtime import Command
from . import convert, eval, info, render, train, view

COMMAND = Command(
    name="kernelyard-splat",
    description="Trains and renders Gaussian splats.",
    distribution="kernelyard-splat-raster",
    extra="train",
    subcommands={
        "train": train,
        "render": render,
        "eval": eval,
        "convert": convert,
        "info": info,
        "view": view,
    },
)
