"""The command `kernelyard-points`."""

import sys
from collections.abc import Sequence

from ._cli import COMMAND

__all__ = ["_parser", "main"]

_parser = COMMAND.parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the program's own, and returns its exit status."""
    return COMMAND.main(arguments)


if __name__ == "__main__":
    sys.exit(main())
