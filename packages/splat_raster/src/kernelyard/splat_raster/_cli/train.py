"""`kernelyard-splat train`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

import torch

from .._formats.files import load
from .._plugin import command_device
from .._records.store import record_beside, save_with_record
from .._rendering.pictures import camera_for
from .._runtime import (
    as_number,
    launched,
    require_apart,
    require_libraries,
    require_writable,
    uninterrupted,
)
from .._scene import Gaussians
from .._training.run import CHECKPOINT_SECONDS, finish, resume
from .._training.trainer import Trainer
from .._viewing.orbit import along_cameras
from .captures import read_for_training
from .options import SCENE_HELP, add_capture, add_common, add_json, beside, require_writable_scene
from .recipes import add_recipe_options, recipe_chooser
from .report import report

SUMMARY = "fit a scene to photographs"
LESS_MEMORY = "a larger --downscale, or --max-gaussians"


def add_options(parser: ArgumentParser) -> None:
    add_capture(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="SCENE", help=SCENE_HELP)
    add("--start", type=Path, metavar="SCENE", help="to train on from, in place of the points")
    add_recipe_options(parser)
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


def _starting_scene(path: Path | None, outputs: _Outputs) -> Gaussians | None:
    if path is None:
        return None
    require_apart(inputs=[path], outputs=outputs)
    return load(path)


def run(options: Namespace) -> None:
    require_libraries("train", "tqdm", extra="train")  # before the long search for poses
    outputs = _Outputs.checked(options.output)
    checkpoint_seconds = as_number("checkpoint_seconds", options.checkpoint_seconds)
    if options.deterministic:
        torch.use_deterministic_algorithms(True)

    with launched(command_device(options.device)) as (ranks, device):
        start = _starting_scene(options.start, outputs)
        choose_recipe = recipe_chooser(
            options, checkpoint=outputs.checkpoint, start=start, processes=ranks.count
        )
        with ranks.first_ahead(device):  # it may have poses to find, which the others then read
            capture, record = read_for_training(options, outputs=outputs, poses=outputs.poses)
        began = time.monotonic()
        recipe = choose_recipe(capture)
        trainer = Trainer(capture, recipe, device=device, group=ranks.group, start=start)
        resume(trainer, outputs.checkpoint)
        finish(
            trainer,
            ranks,
            outputs.checkpoint,
            seconds=checkpoint_seconds,
            progress=not options.quiet,
            record=record.as_json(scene_sha256=""),
        )
    if ranks.rank != 0:  # every process has the same scene, and the first writes it
        return

    gaussians, views = trainer.gaussians, trainer._views
    trained_on = {view.name for view in views}
    # A run that began in format 1 may have trained on pictures that are held out today.
    entries = [e._replace(held_out=e.held_out and e.name not in trained_on) for e in record.entries]
    with uninterrupted():  # a finished scene is worth the wait
        save_with_record(outputs.scene, gaussians, record._replace(entries=entries))
        outputs.checkpoint.unlink(missing_ok=True)
        seconds = time.monotonic() - began
        cameras = [camera_for(gaussians, view.camera.to("cpu"), view.origin) for view in views]
        along_cameras(gaussians, cameras).save(outputs.orbit)
    del trainer, views  # scoring needs the GPU's memory
    if not options.json:
        print(f"{outputs.scene}: {len(gaussians.means):,} Gaussians, in {seconds:.0f} s")
    figures = {"scene": str(outputs.scene), "steps": recipe.steps, "seconds": seconds}
    report(
        gaussians,
        capture,
        trained_on=trained_on,
        antialiased=None,
        comparison=outputs.sheet,
        as_json_with=figures if options.json else None,
        fit_colors=recipe.exposure,
        fit_poses=recipe.refine_poses,
    )
