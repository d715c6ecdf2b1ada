"""A trainer's state as it is stored, and its file. `_formats.checkpoint` has the older formats."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._formats.checkpoint import DAMAGE, FORMAT, State, mapped, migrated
from .._runtime import is_out_of_memory, replacing
from .cloud import Cloud, Fields
from .digests import Digests
from .frame import Frame
from .recipe import Recipe, require_known_fields

_PARTS = ("values", "first_moment", "second_moment")  # of each parameter


class Snapshot(NamedTuple):
    """All that a run cannot work out again from its recipe and its views."""

    steps_done: int
    frame: Frame | None
    """None stands for that of format 1."""
    as_format_1: bool
    """Whether the run began in format 1, and so goes on with the capture as that read it."""
    start_digest: str | None
    cloud: Cloud
    totals: Tensor | None
    first_count: int
    corrections: Mapping[str, list[Tensor]]
    least_log_scales: Tensor | None


def pack(snapshot: Snapshot, *, recipe: Recipe, digests: Digests) -> dict[str, Any]:
    """The state in the newest format. It shares the snapshot's tensors."""
    parts = dict(zip(_PARTS, (snapshot.cloud.values, *snapshot.cloud.moments), strict=True))
    return {
        "format": FORMAT,
        "recipe": asdict(recipe),
        "capture": digests.views,
        "pixels": digests.pixels,
        "intrinsics": digests.intrinsics,
        "start": snapshot.start_digest,
        "as_format_1": snapshot.as_format_1,
        "frame": snapshot.frame and snapshot.frame._asdict(),
        "steps_done": snapshot.steps_done,
        "parameters": {
            name: {part: getattr(fields, name) for part, fields in parts.items()}
            for name in Fields._fields
        },
        "strategy": {"totals": snapshot.totals, "first_count": snapshot.first_count},
        "corrections": {
            name: dict(zip(_PARTS, tensors, strict=True))
            for name, tensors in snapshot.corrections.items()
        },
        "least_log_scales": snapshot.least_log_scales,
    }


def unpack(state: State, *, recipe: Recipe, device: torch.device) -> tuple[Snapshot, Digests]:
    """Copies a state of any format to `device`. One with another recipe raises ValueError."""
    state = migrated(state)
    stored = asdict(recipe_of(state, type(recipe)))
    for name, value in asdict(recipe).items():
        if stored[name] != value:
            raise ValueError(f"state: its {name} is {stored[name]}, and this run's is {value}")

    def copied(tensor: Tensor) -> Tensor:
        return tensor.to(device, copy=True, memory_format=torch.contiguous_format)

    values, *moments = (
        Fields(*(copied(state["parameters"][name][part]) for name in Fields._fields))
        for part in _PARTS
    )
    totals, least_log_scales = state["strategy"]["totals"], state["least_log_scales"]
    snapshot = Snapshot(
        steps_done=state["steps_done"],
        frame=state["frame"] and Frame(**state["frame"]),
        as_format_1=state["as_format_1"],
        start_digest=state["start"],
        cloud=Cloud(values, moments),
        totals=None if totals is None else copied(totals),
        first_count=state["strategy"]["first_count"],
        corrections={
            name: [copied(table[part]) for part in _PARTS]
            for name, table in state["corrections"].items()
        },
        least_log_scales=None if least_log_scales is None else copied(least_log_scales),
    )
    return snapshot, Digests(state["capture"], state["pixels"], state["intrinsics"])


def recipe_of(state: State, kind: type[Recipe] = Recipe) -> Recipe:
    """The recipe that a state was trained with. A field that it lacks takes its default."""
    fields = migrated(state)["recipe"]
    require_known_fields("state", fields, kind)
    return kind(**fields)


def write(path: Path, state: State) -> None:
    """A failure leaves an older checkpoint as it was."""
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch's complaint of a short archive hides the full disk
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


@contextmanager
def resuming(path: Path) -> Iterator[State]:
    """Yields a file's state. If the block cannot use it, a ValueError names the file."""
    try:
        yield torch.load(path, "cpu", weights_only=True)
    except ValueError as error:
        reason = str(error).removeprefix("state: ")
    except DAMAGE as error:
        if is_out_of_memory(error) or isinstance(error, PermissionError):
            raise  # the file may be sound, so nobody must be told to delete it
        reason = "it is damaged, or is not a checkpoint"
    else:
        return
    raise ValueError(f"{path}: {reason}. Delete it to start afresh") from None


def stored_recipe(path: Path | None) -> Recipe | None:
    """The recipe of the checkpoint at `path`, if there is one."""
    if path is None or not path.exists():
        return None
    with suppress(ValueError, *DAMAGE):
        return recipe_of(mapped(path))  # this reads no tensor
    with resuming(path) as state:  # it reads a file that cannot be mapped, or names the fault
        return recipe_of(state)
