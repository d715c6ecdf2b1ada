"""The options that several subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._plugin import command_device
from .._runtime import Ranks, launched
from .._survey.settings import METRES_IN

MORE_ROOM = "--device cpu, or a machine with 4 GiB free"


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that train wrote")


def add_common(parser: ArgumentParser) -> None:
    """The tiles, how to read them, and where to run."""
    add = parser.add_argument
    add("tiles", nargs="+", type=Path, metavar="TILES", help="LAS or LAZ files, or folders of them")
    add("--unit", choices=list(METRES_IN), help="of x, y and z, in place of what the files say")
    add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    add("--quiet", action="store_true", help="show no progress bar")


@contextmanager
def common_arguments(options: Namespace) -> Iterator[tuple[Ranks, dict[str, Any]]]:
    """Joins torchrun's other processes. Yields them, and `add_common`'s options as keywords."""
    with launched(command_device(options.device)) as (ranks, device):
        where = {"device": device, "group": ranks.group}
        yield (
            ranks,
            {"tiles": options.tiles, "unit": options.unit, "progress": not options.quiet} | where,
        )


def _classes(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected class numbers, such as 1,64, got {text!r}") from None


def _merges(text: str) -> list[tuple[int, int]]:
    sources, _, target = text.partition("=")
    if not target.strip().isdecimal():
        raise ArgumentTypeError(
            f"expected classes and what they count as, as in 3,4=5, got {text!r}"
        )
    return [(source, int(target)) for source in _classes(sources)]


def add_rules(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--merge", type=_merges, action="extend", metavar="3,4=5", help="count classes as another")
    add("--ignore", type=_classes, action="extend", metavar="1,64", help="leave classes out")


def rules(options: Namespace) -> dict[str, Any]:
    """`add_rules`'s options as keywords."""
    merge: dict[int, int] = {}
    for source, target in options.merge or ():
        if merge.setdefault(source, target) != target:
            raise ValueError(f"--merge: {source} goes into both {merge[source]} and {target}")
    return {"merge": merge, "ignore": options.ignore or ()}
