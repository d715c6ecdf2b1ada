"""`train`: a whole run, with its progress bar and its checkpoints."""

import json
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from .._arguments import as_positive
from .._plugin import choose_device
from .._runtime import (
    FileError,
    Group,
    Interrupts,
    Ranks,
    as_int,
    as_number,
    as_path,
    require_apart,
    require_writable,
    some_of,
)
from . import archive, settings, signals
from .classes import CODES, IGNORED, Rules, is_labelled
from .crops import Crops
from .model import Model
from .network import new_network
from .opening import PathName, open_all
from .spool import Tile, scratch_file
from .trainer import Trainer

_REPORT_SECONDS = 0.5  # showing the loss waits for the GPU, so it is done only this often
_MAX_BATCH = 2**10


def train(
    tiles: PathName | Iterable[PathName],
    *,
    steps: int = settings.STEPS,
    batch: int | None = None,
    voxel: float = settings.VOXEL,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    unit: str | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    checkpoint: PathName | None = None,
    checkpoint_seconds: float = settings.CHECKPOINT_SECONDS,
    progress: bool = True,
    group: Group | None = None,
) -> Model:
    """Learns the classes of LAS or LAZ tiles. By default it uses a GPU if there is one.

    Class 0, noise and withheld points are never learnt.

    Args:
        tiles: files, or folders of them.
        batch: crops a step. By default 4, or one for each process if there are more.
        voxel: the finest spacing at which the network attends, in metres.
        merge: for some classes, the class that they count as, such as {3: 5, 4: 5}.
        ignore: classes whose points are seen, but are neither learnt nor scored.
        unit: "metre", "foot" or "us-foot", in place of what the files say.
        checkpoint: a file to resume from, if it exists. It is written every `checkpoint_seconds`
            and on Ctrl-C, and is left for you to delete.
        progress: whether to show a bar on a terminal.
        group: processes that share each step's crops. Each makes this call, and gets the model.
    """
    ranks, rules = Ranks(group), Rules.checked(merge, ignore)
    steps, seed = as_int("steps", steps, 1), as_int("seed", seed)
    batch = max(settings.BATCH, ranks.count) if batch is None else batch
    batch = as_int("batch", batch, ranks.count, _MAX_BATCH)
    voxel = as_positive("voxel", voxel)
    checkpoint_seconds = as_number("checkpoint_seconds", checkpoint_seconds)
    path = None if checkpoint is None else as_path("checkpoint", checkpoint)
    device = choose_device(device)
    sources = open_all(tiles, unit)
    if path:
        require_apart(inputs=[source.file.path for source in sources], outputs=[path])
        require_writable(path)

    with scratch_file() as scratch:
        labelled = _labelled([source.read(voxel, scratch) for source in sources])
        counts = _class_counts(labelled, rules)
        present = set().union(*(tile.levels.present() for tile in labelled))
        description: dict[str, Any] = {
            "voxel_metres": voxel,
            "tiles": [tile.fingerprint for tile in labelled],
            "merge": {str(source): target for source, target in rules.merge.items()},
            "ignore": list(rules.ignore),
            "classes": list(counts),
            "signals": [name for name in signals.COLUMNS if name in present],
            "steps": steps,
            "batch": batch,
            "seed": seed,
        }
        ranks.require_same(**description)
        numbers = {code: number for number, code in enumerate(counts)}
        targets = np.array([numbers.get(code, IGNORED) for code in rules.table()])
        trainer = Trainer(
            new_network(len(counts), seed).to(device),
            Crops(
                labelled, is_learnt=targets != IGNORED, signal_names=sorted(present), device=device
            ),
            targets=targets,
            class_counts=list(counts.values()),
            steps=steps,
            batch=batch,
            seed=seed,
            ranks=ranks,
        )
        if path and path.exists():
            _resume(trainer, path, description)
        _finish(trainer, ranks, path, description, seconds=checkpoint_seconds, progress=progress)
    trainer.network.zero_grad()
    return Model(trainer.network.cpu(), description)


def _labelled(tiles: Sequence[Tile]) -> list[Tile]:
    unlabelled = [str(tile.file.path) for tile in tiles if not is_labelled(tile.class_counts)]
    reason = f"{some_of(unlabelled)}: not classified (no class but 0, 1 and noise)"
    if len(unlabelled) == len(tiles):
        raise ValueError(f"{reason}, so there is nothing to learn from")
    if unlabelled:
        warnings.warn(f"{reason}, so not learnt from", stacklevel=3)
    # In an order of their own, so that the order of the paths changes nothing.
    labelled = (tile for tile in tiles if is_labelled(tile.class_counts))
    return sorted(labelled, key=lambda tile: tile.fingerprint)


def _class_counts(tiles: Sequence[Tile], rules: Rules) -> dict[int, int]:
    """The points of each class that will be learnt."""
    table, counts = rules.table(), np.sum([tile.class_counts for tile in tiles], 0)
    merged = {code: int(counts[table == code].sum()) for code in range(CODES)}
    learnt = {code: count for code, count in merged.items() if count}
    if len(learnt) < 2:
        raise ValueError(f"tiles: expected two or more classes to learn, got {list(learnt)}")
    return learnt


def _resume(trainer: Trainer, path: Path, description: Mapping[str, Any]) -> None:
    stored = archive.Archive(path, "checkpoint")
    for name, value in description.items():
        if (theirs := stored.description.get(name)) != value:
            fault = "other tiles" if name == "tiles" else f"{name} {json.dumps(theirs)}"
            reason = f"it belongs to a run with {fault}; repeat that run's command, or delete it"
            raise FileError(path, reason)
    steps_done = stored.description.get("steps_done")
    if not isinstance(steps_done, int) or not 0 <= steps_done <= trainer.steps:
        raise stored.damaged
    state = trainer.state()
    for name, tensor in stored.tensors(like=state).items():
        state[name].copy_(tensor)
    trainer.steps_done = steps_done
    warnings.warn(f"{path}: resuming after step {steps_done}", stacklevel=3)


def _try_to_save(trainer: Trainer, path: Path, description: Mapping[str, Any]) -> bool:
    """A run is worth more than its checkpoints, so a failure only warns."""
    progress = {**description, "steps_done": trainer.steps_done}
    try:
        archive.write(path, "checkpoint", progress, trainer.state())
    except OSError as error:
        warnings.warn(f"{path}: {error.strerror}, so this checkpoint is skipped", stacklevel=4)
        return False
    return True


def _finish(
    trainer: Trainer,
    ranks: Ranks,
    path: Path | None,
    description: Mapping[str, Any],
    *,
    seconds: float,
    progress: bool,
) -> None:
    """Takes the remaining steps. A signal stops the run between two of them."""
    ranks.require_same(checkpoint=trainer.steps_done)
    is_first = ranks.rank == 0
    hidden = None if progress and is_first else True  # None hides it unless there is a terminal
    interrupts, is_resumable = Interrupts(), trainer.steps_done > 0
    saved_at = reported_at = time.monotonic()
    bar = tqdm(total=trainer.steps, initial=trainer.steps_done, unit="step", disable=hidden)
    with bar, interrupts.held(), trainer.looking_ahead():
        while trainer.steps_done < trainer.steps:
            loss = trainer.step()
            stopping = ranks.any(interrupts.requested, trainer.device)
            if time.monotonic() - reported_at > _REPORT_SECONDS:
                bar.set_postfix(loss=f"{float(loss):.3f}", refresh=False)
                reported_at = time.monotonic()
            bar.update()
            if path and is_first and (stopping or time.monotonic() - saved_at >= seconds):
                is_resumable |= _try_to_save(trainer, path, description)
                saved_at = time.monotonic()
            if stopping:
                is_resumable = ranks.any(is_resumable, trainer.device)
                raise KeyboardInterrupt("the same command resumes" if is_resumable else "")
