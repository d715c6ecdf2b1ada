"""`kernelyard-points label`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import MORE_ROOM, add_common, add_model, common_arguments

SUMMARY = "write copies of tiles with a model's classes"
LESS_MEMORY = MORE_ROOM


def add_options(parser: ArgumentParser) -> None:
    add_model(parser)
    add_common(parser)
    add = parser.add_argument
    where = "a folder, or for one tile a .las or .laz file"
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=where)
    add("--field", metavar="NAME", help="keep the file's classes, and predict into this dimension")
    add("--confidence", action="store_true", help="add each prediction's probability")
    add("--picture", type=Path, metavar="PNG", help="maps of the first few tiles")


def run(options: Namespace) -> None:
    from .._survey.labelling import label

    began = time.monotonic()
    with common_arguments(options) as (ranks, arguments):
        outputs = label(
            options.model,
            output=options.output,
            field=options.field,
            confidence=options.confidence,
            picture=options.picture,
            **arguments,
        )
    if ranks.rank == 0:
        what = f"{outputs[0]}:" if len(outputs) == 1 else f"{options.output}: {len(outputs)} tiles"
        print(f"{what} labelled in {time.monotonic() - began:.0f} s")
