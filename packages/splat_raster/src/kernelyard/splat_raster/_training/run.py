"""A whole run, with its progress bar and its checkpoints."""

import pickle
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from .._captures.capture import Capture
from .._formats.files import PathName, require_libraries
from .._runtime import Group, Ranks, as_number, replacing
from .._scene import Gaussians
from .recipe import DEFAULTS, Recipe
from .trainer import Trainer

_REPORT_SECONDS = 0.5


@contextmanager
def _holding_interrupts() -> Iterator[threading.Event]:
    """Half a step could not be resumed, so Ctrl-C only sets this event."""
    heard, main = threading.Event(), threading.current_thread() is threading.main_thread()
    usual = signal.default_int_handler
    held = [n for n in (signal.SIGINT, signal.SIGTERM) if main and signal.getsignal(n) is usual]
    for number in held:
        signal.signal(number, lambda *_: heard.set())
    try:
        yield heard
    finally:
        for number in held:
            signal.signal(number, usual)


def _resume(trainer: Trainer, path: Path) -> None:
    try:
        trainer.load_state_dict(torch.load(path, "cpu", weights_only=True))
    except ValueError as error:
        reason = str(error).removeprefix("state: ")
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, EOFError, LookupError, TypeError, OSError, pickle.UnpicklingError):
        reason = "it is damaged, or is not a checkpoint"
    else:
        warnings.warn(f"{path}: resuming after step {trainer.steps_done}", stacklevel=3)
        return
    raise ValueError(f"{path}: {reason}. Delete it to start afresh")


def train(
    capture: Capture,
    recipe: Recipe = DEFAULTS,
    *,
    device: torch.device | str | None = None,
    checkpoint: PathName | None = None,
    checkpoint_seconds: float = 60,
    progress: bool = True,
    group: Group | None = None,
) -> Gaussians:
    """Runs a `Trainer` to its end. By default it uses a GPU if there is one.

    Args:
        checkpoint: a file to resume from, if it exists. It is written every `checkpoint_seconds`
            and on Ctrl-C, and is left for you to delete.
        progress: whether to show a bar on a terminal.
        group: as for `Trainer`. Its first process writes the checkpoint, and all read it.
    """
    require_libraries("train", "tqdm")
    from tqdm import tqdm

    period = as_number("checkpoint_seconds", checkpoint_seconds)
    trainer, ranks = Trainer(capture, recipe, device=device, group=group), Ranks(group)
    path = None if checkpoint is None else Path(checkpoint)
    if path and path.exists():
        _resume(trainer, path)
    ranks.require_same(checkpoint=trainer.steps_done)
    progress = progress and not ranks.rank
    saved = reported = time.monotonic()
    options = {"initial": trainer.steps_done, "unit": "step", "disable": not progress or None}
    with tqdm(total=recipe.steps, **options) as bar, _holding_interrupts() as interrupted:
        while trainer.steps_done < recipe.steps:
            loss, now = trainer.step(), time.monotonic()
            stopping = ranks.any(interrupted.is_set(), trainer.device)
            if now - reported > _REPORT_SECONDS:
                count, reported = len(trainer.gaussians.means), now
                bar.set_postfix_str(f"loss {float(loss):.4f}, {count:,} Gaussians", refresh=False)
            bar.update()
            if path and not ranks.rank and (stopping or now - saved > period):
                with replacing(path) as unfinished:
                    torch.save(trainer.state_dict(), unfinished)
                saved = time.monotonic()
            if stopping:
                kept = f"the same command resumes after step {trainer.steps_done}"
                raise KeyboardInterrupt(kept if path else "")
    return trainer.gaussians
