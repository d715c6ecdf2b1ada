"""The command `kernelyard-fastblend`. Each subcommand's module has its options and its job."""

import argparse
from collections.abc import Sequence

from .._plugin import choose_device
from .._runtime import launched, run_command
from . import deflicker, interpolate

_NAME = "kernelyard-fastblend"
_COMMANDS = {"deflicker": deflicker, "interpolate": interpolate}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description="Deflickers and restyles video.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(subparsers.add_parser(name, help=command.HELP))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options = make_parser().parse_args(arguments)

    def job() -> None:
        with launched(choose_device(options.device)) as (ranks, device):
            _COMMANDS[options.command].run(options, ranks, device)

    return run_command(_NAME, job, extra="video", less_memory="a smaller --window, or --device cpu")
