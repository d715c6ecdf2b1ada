"""The command `kernelyard-splat`. Each subcommand is a module with `add_options` and `run`.

A subcommand imports the libraries of the extra `train` only when it runs. So `--help` works
without them, and a missing one is reported in one line.
"""

import argparse
from collections.abc import Sequence

from .._runtime import keep_freed_memory, run_command
from . import convert, eval, render, train

_NAME = "kernelyard-splat"
_SUBCOMMANDS = {"train": train, "render": render, "eval": eval, "convert": convert}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description="Trains and renders Gaussian splats.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, subcommand in _SUBCOMMANDS.items():
        subcommand.add_options(subparsers.add_parser(name, help=subcommand.SUMMARY))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the program's own, and returns its exit status."""
    options = make_parser().parse_args(arguments)

    def job() -> None:
        keep_freed_memory()
        _SUBCOMMANDS[options.command].run(options)

    return run_command(_NAME, job, extra="train", less_memory="--downscale or --max-gaussians")
