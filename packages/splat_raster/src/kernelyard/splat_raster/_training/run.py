"""`train`: a whole run, with its progress bar, its checkpoints and its callback."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from .._captures.capture import Capture
from .._formats.files import PathName
from .._runtime import Group, Ranks, as_number, require_libraries
from .._scene import Gaussians
from .checkpoint import restore, write
from .interrupts import Interrupts
from .recipe import DEFAULTS, Recipe
from .trainer import Trainer

CHECKPOINT_SECONDS = 60
_REPORT_SECONDS = 0.5  # showing the loss waits for the GPU, so it is done only this often


def train(
    capture: Capture,
    recipe: Recipe = DEFAULTS,
    *,
    device: torch.device | str | None = None,
    checkpoint: PathName | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    progress: bool = True,
    group: Group | None = None,
    callback: Callable[[Trainer, Tensor], object] | None = None,
) -> Gaussians:
    """Runs a `Trainer` to its end. By default it uses a GPU if there is one.

    Args:
        checkpoint: a file to resume from, if it exists. It is written every `checkpoint_seconds`
            and on Ctrl-C, and is left for you to delete.
        progress: whether to show a bar on a terminal.
        group: as for `Trainer`. Its first process writes the checkpoint, and all read it.
        callback: called as `callback(trainer, loss)` after each step, in every process. The loss
            is a tensor that the GPU may still be computing. Training waits for the callback, so
            it can render `trainer.gaussians`, or block to pause the run. If it raises
            KeyboardInterrupt, the run stops as on Ctrl-C.
    """
    require_libraries("train", "tqdm", extra="train")
    from tqdm import tqdm

    checkpoint_seconds = as_number("checkpoint_seconds", checkpoint_seconds)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback: expected a function, got {type(callback).__name__}")
    trainer = Trainer(capture, recipe, device=device, group=group)
    path = None if checkpoint is None else Path(checkpoint)
    if path and path.exists():
        restore(path, trainer.load_state_dict)
        warnings.warn(f"{path}: resuming after step {trainer.steps_done}", stacklevel=2)
    ranks = Ranks(group)
    ranks.require_same(checkpoint=trainer.steps_done)
    is_first = ranks.rank == 0

    hidden = None if progress and is_first else True  # None hides it unless there is a terminal
    bar = tqdm(total=recipe.steps, initial=trainer.steps_done, unit="step", disable=hidden)
    interrupts = Interrupts()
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

            if path and is_first and (stopping or now - saved_at > checkpoint_seconds):
                write(path, trainer.state_dict())
                saved_at = time.monotonic()
            if stopping:
                advice = f"the same command resumes after step {trainer.steps_done}"
                raise KeyboardInterrupt(advice if path else "")
    return trainer.gaussians
