"""The command `kernelyard-splat`."""

import sys

from ._cli import main
from ._cli import make_parser as _parser

__all__ = ["_parser", "main"]

if __name__ == "__main__":
    sys.exit(main())
