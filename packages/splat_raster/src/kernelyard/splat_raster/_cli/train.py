"""`kernelyard-splat train`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

from .._formats.files import save
from .._plugin import choose_device
from .._runtime import launched, require_libraries
from .._training.recipe import DEFAULTS, STRATEGY_NAMES, Recipe
from .._training.run import CHECKPOINT_SECONDS, train
from .._viewing.orbit import along_cameras
from .eval import report
from .options import (
    SCENE_HELP,
    add_capture,
    add_common,
    beside,
    read_capture,
    require_writable_scene,
)

SUMMARY = "fit a scene to photographs"


def add_options(parser: ArgumentParser) -> None:
    add_capture(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="SCENE", help=SCENE_HELP)
    add("--steps", type=int, default=DEFAULTS.steps, metavar="N", help="(%(default)s)")
    add("--strategy", choices=list(STRATEGY_NAMES), default=DEFAULTS.strategy, type=str.lower)
    add(
        "--max-gaussians",
        type=int,
        default=DEFAULTS.max_gaussians,
        metavar="N",
        help="(none; a million for mcmc)",
    )
    add(
        "--sh-degree",
        type=int,
        default=DEFAULTS.sh_degree,
        metavar="N",
        help="0 to 4 (%(default)s)",
    )
    add("--batch", type=int, metavar="N", help="views a step (one for each process)")
    add("--seed", type=int, default=DEFAULTS.seed)
    add(
        "--checkpoint-seconds",
        type=float,
        default=CHECKPOINT_SECONDS,
        metavar="S",
        help="(%(default)s)",
    )
    add("--deterministic", action="store_true", help="repeat to the bit on a GPU too; slower")
    add_common(parser)


def _recipe(options: Namespace, processes: int) -> Recipe:
    return Recipe(
        steps=options.steps,
        strategy=options.strategy,
        max_gaussians=options.max_gaussians,
        sh_degree=options.sh_degree,
        batch=processes if options.batch is None else options.batch,
        seed=options.seed,
    )


def run(options: Namespace) -> None:
    require_libraries("train", "tqdm", extra="train")  # before the long search for poses
    output = options.output
    require_writable_scene(output)
    checkpoint = beside(output, ".checkpoint")
    if options.deterministic:
        torch.use_deterministic_algorithms(True)

    with launched(choose_device(options.device)) as (ranks, device):
        recipe = _recipe(options, ranks.count)
        with ranks.first_ahead(device):  # it may have poses to find, which the others then read
            capture = read_capture(options, output)
        start = time.monotonic()
        gaussians = train(
            capture,
            recipe,
            device=device,
            checkpoint=checkpoint,
            checkpoint_seconds=options.checkpoint_seconds,
            progress=not options.quiet,
            group=ranks.group,
        )
    if ranks.rank != 0:  # every process has the same scene, and the first writes it
        return

    save(output, gaussians)
    checkpoint.unlink(missing_ok=True)
    print(f"{output}: {len(gaussians.means):,} Gaussians, in {time.monotonic() - start:.0f} s")
    cameras = [view.camera for view in capture.train]
    along_cameras(gaussians, cameras).save(beside(output, ".orbit.json"))
    report(gaussians, capture, antialiased=False, comparison=beside(output, ".views.jpg"))
