"""`train`: a whole run, with its progress bar, its checkpoints and its callback."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from .._captures.capture import Capture
from .._formats.files import PathName
from .._runtime import (
    Group,
    Interrupts,
    Ranks,
    as_number,
    as_path,
    is_out_of_memory,
    require_libraries,
    require_tensors,
)
from .._scene import Gaussians
from .checkpoint import resuming, stored_recipe, write
from .quality import Quality
from .recipe import Recipe
from .trainer import Trainer

CHECKPOINT_SECONDS = 60
_REPORT_SECONDS = 0.5  # showing the loss waits for the GPU, so it is done only this often


def _try_to_save(path: Path, trainer: Trainer, record: str | None) -> bool:
    """Writes a checkpoint. A run is worth more than its checkpoints, so a failure only warns."""
    try:
        write(path, trainer.state_dict() | {"record": record})
    except (OSError, MemoryError, RuntimeError) as error:
        if not isinstance(error, OSError) and not is_out_of_memory(error):
            raise
        reason = (error.strerror or error) if isinstance(error, OSError) else "out of memory"
        warnings.warn(f"{path}: {reason}, so this checkpoint is skipped", stacklevel=4)
        return False
    return True


def _how_to_go_on(saved_step: int, ranks: Ranks, device: torch.device) -> str:
    """The message of a stop. Only the first process knows what the checkpoint holds."""
    step = torch.tensor([saved_step if ranks.rank == 0 else 0], device=device)
    ranks.add_up([step])
    return f"the same command resumes after step {int(step)}" if step else ""


def recipe_for(
    capture: Capture, quality: Quality, *, start: Gaussians | None, processes: int
) -> Recipe:
    """`Recipe.for_capture`, fitted to a group's size and to the scene that the run starts from."""
    recipe = replace(Recipe.for_capture(capture, quality), batch=processes)
    if not isinstance(start, Gaussians):
        return recipe
    require_tensors(**{"start.means": start.means})
    room = max(recipe.max_gaussians or 0, len(start.means))
    return replace(recipe, max_gaussians=room, antialiased=start.antialiased)


def train(
    capture: Capture,
    recipe: Recipe | None = None,
    *,
    device: torch.device | str | None = None,
    checkpoint: PathName | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    progress: bool = True,
    group: Group | None = None,
    callback: Callable[[Trainer, Tensor], object] | None = None,
    start: Gaussians | None = None,
) -> Gaussians:
    """Runs a `Trainer` to its end. By default it uses a GPU if there is one.

    Args:
        recipe: by default, the checkpoint's if there is one, or else `Recipe.for_capture`'s.
        checkpoint: a file to resume from, if it exists. It is written every `checkpoint_seconds`
            and on Ctrl-C, and is left for you to delete. If it cannot be written, the run goes on
            with a warning.
        progress: whether to show a bar on a terminal.
        group: as for `Trainer`. Its first process writes the checkpoint, and all read it.
        callback: called as `callback(trainer, loss)` after each step, in every process. The loss
            is a tensor that the GPU may still be computing. Training waits for the callback, so
            it can render `trainer.gaussians`, or block to pause the run. If it raises
            KeyboardInterrupt, the run stops as on Ctrl-C.
        start: a scene to train on from, in place of the capture's points.
    """
    require_libraries("train", "tqdm", extra="train")
    checkpoint_seconds = as_number("checkpoint_seconds", checkpoint_seconds)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback: expected a function, got {type(callback).__name__}")
    path = None if checkpoint is None else as_path("checkpoint", checkpoint)
    ranks = Ranks(group)
    if recipe is None:
        recipe = stored_recipe(path) or recipe_for(
            capture, "normal", start=start, processes=ranks.count
        )
    trainer = Trainer(capture, recipe, device=device, group=group, start=start)
    resume(trainer, path)
    finish(trainer, ranks, path, seconds=checkpoint_seconds, progress=progress, callback=callback)
    return trainer.gaussians


def resume(trainer: Trainer, path: Path | None) -> None:
    """Loads the checkpoint at `path`, if there is one."""
    if path and path.exists():
        with resuming(path) as state:
            trainer.load_state_dict(state)
        warnings.warn(f"{path}: resuming after step {trainer.steps_done}", stacklevel=3)


def finish(
    trainer: Trainer,
    ranks: Ranks,
    path: Path | None,
    *,
    seconds: float,
    progress: bool,
    callback: Callable[[Trainer, Tensor], object] | None = None,
    record: str | None = None,
) -> None:
    """Takes the remaining steps, with a checkpoint each so many `seconds` that holds `record`."""
    from tqdm import tqdm

    recipe = trainer.recipe
    ranks.require_same(checkpoint=trainer.steps_done)
    is_first = ranks.rank == 0

    hidden = None if progress and is_first else True  # None hides it unless there is a terminal
    bar = tqdm(total=recipe.steps, initial=trainer.steps_done, unit="step", disable=hidden)
    interrupts = Interrupts()
    saved_step = trainer.steps_done  # the one that the checkpoint holds, or 0
    saved_at = reported_at = time.monotonic()
    with bar, interrupts.held():
        while trainer.steps_done < recipe.steps:
            loss = trainer.step()
            if callback is not None:
                interrupts.call_interruptibly(callback, trainer, loss)
            stopping = ranks.any(interrupts.requested, trainer.device)

            now = time.monotonic()
            if now - reported_at > _REPORT_SECONDS:
                count = len(trainer.gaussians.means)
                bar.set_postfix_str(f"loss {float(loss):.4f}, {count:,} Gaussians", refresh=False)
                reported_at = now
            bar.update()

            if path and is_first and (stopping or now - saved_at > seconds):
                if _try_to_save(path, trainer, record):
                    saved_step = trainer.steps_done
                saved_at = time.monotonic()
            if stopping:
                raise KeyboardInterrupt(_how_to_go_on(saved_step, ranks, trainer.device))
