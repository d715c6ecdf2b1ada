"""`train`: a whole run, with its progress bar, its checkpoints and its callback."""

import time
import warnings
from collections.abc import Callable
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
)
from .._scene import Gaussians
from .checkpoint import restore, write
from .recipe import DEFAULTS, Recipe
from .trainer import Trainer

CHECKPOINT_SECONDS = 60
_REPORT_SECONDS = 0.5  # showing the loss waits for the GPU, so it is done only this often


def _try_to_save(path: Path, trainer: Trainer) -> bool:
    """Writes a checkpoint. A run is worth more than its checkpoints, so a failure only warns."""
    try:
        write(path, trainer.state_dict())
    except (OSError, MemoryError, RuntimeError) as error:
        if not isinstance(error, OSError) and not is_out_of_memory(error):
            raise
        reason = (error.strerror or error) if isinstance(error, OSError) else "out of memory"
        warnings.warn(f"{path}: {reason}, so this checkpoint is skipped", stacklevel=3)
        return False
    return True


def _how_to_go_on(saved_step: int, ranks: Ranks, device: torch.device) -> str:
    """The message of a stop. Only the first process knows what the checkpoint holds."""
    step = torch.tensor([saved_step if ranks.rank == 0 else 0], device=device)
    ranks.add_up([step])
    return f"the same command resumes after step {int(step)}" if step else ""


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
            and on Ctrl-C, and is left for you to delete. If it cannot be written, the run goes on
            with a warning.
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
    path = None if checkpoint is None else as_path("checkpoint", checkpoint)
    if path and path.exists():
        restore(path, trainer.load_state_dict)
        warnings.warn(f"{path}: resuming after step {trainer.steps_done}", stacklevel=2)
    ranks = Ranks(group)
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

            if path and is_first and (stopping or now - saved_at > checkpoint_seconds):
                if _try_to_save(path, trainer):
                    saved_step = trainer.steps_done
                saved_at = time.monotonic()
            if stopping:
                raise KeyboardInterrupt(_how_to_go_on(saved_step, ranks, trainer.device))
    return trainer.gaussians
