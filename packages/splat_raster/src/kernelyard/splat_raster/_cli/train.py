"""`kernelyard-splat train`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

import torch

from .._plugin import command_device
from .._records.store import record_beside, save_with_record
from .._runtime import launched, require_libraries, require_writable, uninterrupted
from .._training.recipe import DEFAULTS, STRATEGY_NAMES, Recipe
from .._training.run import CHECKPOINT_SECONDS, train
from .._viewing.orbit import along_cameras
from .captures import read_for_training
from .options import SCENE_HELP, add_capture, add_common, add_json, beside, require_writable_scene
from .report import report

SUMMARY = "fit a scene to photographs"
LESS_MEMORY = "a larger --downscale, or --max-gaussians"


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
    add_json(parser)


def _recipe(options: Namespace, processes: int) -> Recipe:
    return Recipe(
        steps=options.steps,
        strategy=options.strategy,
        max_gaussians=options.max_gaussians,
        sh_degree=options.sh_degree,
        batch=processes if options.batch is None else options.batch,
        seed=options.seed,
    )


class _Outputs(NamedTuple):
    """All that a run writes."""

    scene: Path
    record: Path
    orbit: Path
    sheet: Path
    checkpoint: Path
    poses: Path

    @classmethod
    def checked(cls, scene: Path) -> "_Outputs":
        from .._captures.renderings import SHEET_ENDING

        require_writable_scene(scene)
        endings = (".orbit.json", SHEET_ENDING, ".checkpoint", ".poses")
        outputs = cls(scene, record_beside(scene), *(beside(scene, ending) for ending in endings))
        for file in (outputs.record, outputs.orbit, outputs.sheet, outputs.checkpoint):
            require_writable(file)
        return outputs


def run(options: Namespace) -> None:
    require_libraries("train", "tqdm", extra="train")  # before the long search for poses
    outputs = _Outputs.checked(options.output)
    if options.deterministic:
        torch.use_deterministic_algorithms(True)

    with launched(command_device(options.device)) as (ranks, device):
        recipe = _recipe(options, ranks.count)
        with ranks.first_ahead(device):  # it may have poses to find, which the others then read
            capture, record = read_for_training(options, outputs=outputs, poses=outputs.poses)
        start = time.monotonic()
        gaussians = train(
            capture,
            recipe,
            device=device,
            checkpoint=outputs.checkpoint,
            checkpoint_seconds=options.checkpoint_seconds,
            progress=not options.quiet,
            group=ranks.group,
        )
    if ranks.rank != 0:  # every process has the same scene, and the first writes it
        return

    with uninterrupted():  # a finished scene is worth the wait
        save_with_record(outputs.scene, gaussians, record)
        outputs.checkpoint.unlink(missing_ok=True)
        seconds = time.monotonic() - start
        along_cameras(gaussians, [view.camera for view in capture.train]).save(outputs.orbit)
    if not options.json:
        print(f"{outputs.scene}: {len(gaussians.means):,} Gaussians, in {seconds:.0f} s")
    figures = {"scene": str(outputs.scene), "steps": recipe.steps, "seconds": seconds}
    report(
        gaussians,
        capture,
        trained_on={view.name for view in capture.train},
        antialiased=False,
        comparison=outputs.sheet,
        as_json_with=figures if options.json else None,
    )
