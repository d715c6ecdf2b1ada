"""`kernelyard-points train`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._runtime import FileError, require_apart, require_writable, uninterrupted
from .._survey import settings
from .options import add_common, add_rules, common_arguments, rules

SUMMARY = "learn the classes of classified tiles"
LESS_MEMORY = "a smaller --batch"


def add_options(parser: ArgumentParser) -> None:
    add_common(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    add("--steps", type=int, default=settings.STEPS, help="to train for (%(default)s)")
    add("--batch", type=int, help=f"crops a step ({settings.BATCH}, or one for each process)")
    add(
        "--voxel",
        type=float,
        default=settings.VOXEL,
        help="the finest spacing, in metres (%(default)s)",
    )
    add_rules(parser)
    add("--seed", type=int, default=0, help="of the random choices (%(default)s)")
    seconds = settings.CHECKPOINT_SECONDS
    add(
        "--checkpoint-seconds",
        type=float,
        default=seconds,
        metavar="S",
        help="between checkpoints (%(default)s)",
    )


def run(options: Namespace) -> None:
    from .._survey.opening import ENDINGS, tile_paths
    from .._survey.training import train

    output, began = options.output, time.monotonic()
    require_apart(inputs=tile_paths(options.tiles), outputs=[output])
    if output.suffix.lower() in ENDINGS:  # `-o *.laz` would put the model over the first tile
        raise FileError(output, "that is a tile's name; expected a model's, such as survey.model")
    require_writable(output)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    with common_arguments(options) as (ranks, arguments):
        model = train(
            steps=options.steps,
            batch=options.batch,
            voxel=options.voxel,
            seed=options.seed,
            checkpoint=checkpoint,
            checkpoint_seconds=options.checkpoint_seconds,
            **rules(options),
            **arguments,
        )
    if ranks.rank == 0:  # every process has the same model
        with uninterrupted():
            model.save(output)
            checkpoint.unlink(missing_ok=True)
        classes, read = ", ".join(map(str, model.classes)), ", ".join(["shape", *model.signals])
        print(f"{output}: classes {classes}, from {read}, in {time.monotonic() - began:.0f} s")
