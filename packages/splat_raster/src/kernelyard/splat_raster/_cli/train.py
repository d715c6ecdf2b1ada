"""`kernelyard-splat train`."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from .._captures.endings import ORBIT_ENDING, POSES_ENDING, SHEET_ENDING
from .._formats.files import load, save
from .._plugin import command_device
from .._records.store import record_beside, save_with_record
from .._runtime import (
    as_number,
    launched,
    require_apart,
    require_libraries,
    require_writable,
    uninterrupted,
)
from .._scene import Cameras, Gaussians
from .._training.run import CHECKPOINT_SECONDS, finish, resume
from .._training.trainer import Trainer
from .._viewing.orbit import along_cameras
from .cameras import cameras_of
from .captures import read_for_training
from .options import SCENE_HELP, add_capture, add_common, add_json, beside, require_writable_scene
from .recipes import add_recipe_options, recipe_chooser
from .report import report
from .serving import add_server_options, check_server_options, viewing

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
        help="between checkpoints (%(default)s)",
    )
    add("--deterministic", action="store_true", help="repeat to the bit on a GPU too; slower")
    add("--view", action="store_true", help="show the scene in a browser while it is trained")
    add_server_options(parser)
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
        require_writable_scene(scene)
        endings = (ORBIT_ENDING, SHEET_ENDING, ".checkpoint", POSES_ENDING)
        outputs = cls(scene, record_beside(scene), *(beside(scene, ending) for ending in endings))
        for file in (outputs.record, outputs.orbit, outputs.sheet, outputs.checkpoint):
            require_writable(file)
        return outputs


def _starting_scene(path: Path | None, outputs: _Outputs) -> Gaussians | None:
    if path is None:
        return None
    require_apart(inputs=[path], outputs=outputs)
    return load(path)


def _cameras_of(trainer: Trainer) -> list[Cameras]:
    """Of the views that are trained on, on the CPU and in the scene's frame."""
    return [camera.to("cpu") for camera in cameras_of(trainer._views, trainer.gaussians)]


@contextmanager
def _watched(options: Namespace, trainer: Trainer) -> Iterator[Callable[..., None]]:
    """Serves the viewer, and yields the callback that draws its frames."""
    from .._viewing.watching import Watch

    cameras = _cameras_of(trainer)
    orbit = along_cameras(trainer.gaussians, cameras)
    with viewing(options, orbit, name=options.output.name, cameras=cameras) as (viewer, address):
        print(f"open {address} in a browser to watch", file=sys.stderr, flush=True)
        watch = Watch(viewer, steps=trainer.recipe.steps, scene=lambda: trainer.gaussians)
        yield lambda *_: watch.after_step(trainer.steps_done)


def run(options: Namespace) -> None:
    require_libraries("train", "tqdm", extra="train")  # before the long search for poses
    outputs = _Outputs.checked(options.output)
    checkpoint_seconds = as_number("checkpoint_seconds", options.checkpoint_seconds)
    if not options.view and (options.host or options.port is not None):
        raise ValueError("--host, --port: they need --view")
    if options.deterministic:
        torch.use_deterministic_algorithms(True)

    with launched(command_device(options.device)) as (ranks, device):
        is_watched = options.view and ranks.rank == 0
        if is_watched:
            check_server_options(options)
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
        with _watched(options, trainer) if is_watched else nullcontext() as callback:
            finish(
                trainer,
                ranks,
                outputs.checkpoint,
                seconds=checkpoint_seconds,
                progress=not options.quiet,
                callback=callback,
                record=record.as_json(scene_sha256=""),
            )
    if ranks.rank != 0:  # every process has the same scene, and the first writes it
        return

    gaussians, cameras = trainer.gaussians, _cameras_of(trainer)
    trained_on = {view.name for view in trainer._views}
    del trainer, callback  # the GPU's memory is needed for scoring
    # A run that began in format 1 may have trained on pictures that are held out today.
    entries = [e._replace(held_out=e.held_out and e.name not in trained_on) for e in record.entries]
    with uninterrupted():  # a finished scene is worth the wait
        save_with_record(
            outputs.scene, partial(save, gaussians=gaussians), record._replace(entries=entries)
        )
        outputs.checkpoint.unlink(missing_ok=True)
        seconds = time.monotonic() - began
        along_cameras(gaussians, cameras).save(outputs.orbit)
    if not options.json:
        print(f"{outputs.scene}: {len(gaussians.means):,} Gaussians, in {seconds:.0f} s")
    figures = {"scene": str(outputs.scene), "steps": recipe.steps, "seconds": seconds}
    report(
        gaussians,
        capture,
        trained_on=trained_on,
        comparison=outputs.sheet,
        as_json_with=figures if options.json else None,
        fit_colors=recipe.exposure,
        fit_poses=recipe.refine_poses,
    )
