"""A trainer's state as it is stored: its formats, their migrations, and its file.

Format 2 is a dictionary of tensors and plain values, so that `weights_only=True` loads it:

    format       2
    recipe       the Recipe's fields, by name
    capture      `Digests.views`
    pixels       `Digests.pixels`, or None if it comes from format 1
    intrinsics   `Digests.intrinsics`, or None likewise
    steps_done   an integer
    parameters   for each name in `Fields`: {"values", "first_moment", "second_moment"}
    strategy     {"totals": a tensor or None}

A new field of Recipe needs no new format. Any other change gets the next number, and a function in
`_MIGRATIONS` that brings the format before it up to date.
"""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._runtime import TypeAndValueError, is_out_of_memory, replacing
from .cloud import Cloud, Fields
from .digests import Digests
from .recipe import Recipe, require_known_fields

State = Mapping[str, Any]

FORMAT = 2
_PARTS = ("values", "first_moment", "second_moment")  # of each parameter
# What torch.load raises for a damaged file, and `unpack` for a state with parts missing.
_DAMAGE = (RuntimeError, EOFError, LookupError, TypeError, OSError, pickle.UnpicklingError)


class Snapshot(NamedTuple):
    """All that changes as a run goes on."""

    steps_done: int
    cloud: Cloud
    totals: Tensor | None


def pack(snapshot: Snapshot, *, recipe: Recipe, digests: Digests) -> dict[str, Any]:
    """The state in the newest format. It shares the snapshot's tensors."""
    parts = dict(zip(_PARTS, (snapshot.cloud.values, *snapshot.cloud.moments), strict=True))
    return {
        "format": FORMAT,
        "recipe": asdict(recipe),
        "capture": digests.views,
        "pixels": digests.pixels,
        "intrinsics": digests.intrinsics,
        "steps_done": snapshot.steps_done,
        "parameters": {
            name: {part: getattr(fields, name) for part, fields in parts.items()}
            for name in Fields._fields
        },
        "strategy": {"totals": snapshot.totals},
    }


def unpack(state: State, *, recipe: Recipe, digests: Digests, device: torch.device) -> Snapshot:
    """Copies a state of any format to `device`. One from another run raises ValueError."""
    state = _migrated(state)
    _require_same_recipe(state["recipe"], recipe)
    if state["capture"] != digests.views:
        raise ValueError("state: it is of other pictures, poses or sizes than this run's")
    if state["pixels"] not in (None, digests.pixels):
        raise ValueError("state: it is of other pictures than this run's: their pixels differ")
    if state["intrinsics"] not in (None, digests.intrinsics):
        raise ValueError("state: it is of other cameras than this run's: their intrinsics differ")

    def copied(tensor: Tensor) -> Tensor:
        return tensor.to(device, copy=True, memory_format=torch.contiguous_format)

    values, *moments = (
        Fields(*(copied(state["parameters"][name][part]) for name in Fields._fields))
        for part in _PARTS
    )
    totals = state["strategy"]["totals"]
    return Snapshot(
        state["steps_done"], Cloud(values, moments), None if totals is None else copied(totals)
    )


def _from_format_1(state: State) -> State:
    """Format 1 holds three lists of tensors, the values and the two moments, with no names."""
    order = ("means", "quats", "scales", "opacities", "sh", "sh_rest")
    values, first, second = state["fields"]
    return {
        "format": 2,
        "recipe": state["recipe"],
        "capture": state["capture"],
        "pixels": None,
        "intrinsics": None,
        "steps_done": state["steps_done"],
        "parameters": {
            name: {"values": values[i], "first_moment": first[i], "second_moment": second[i]}
            for i, name in enumerate(order)
        },
        "strategy": {"totals": state["totals"]},
    }


_MIGRATIONS: dict[int, Callable[[State], State]] = {1: _from_format_1}


def _migrated(state: State) -> State:
    if not isinstance(state, Mapping):
        raise TypeAndValueError(f"state: expected a trainer's state, got {type(state).__name__}")
    number = state.get("format")
    if not isinstance(number, int) or number < 1:
        raise ValueError(f"state: expected a trainer's state of format 1 to {FORMAT}")
    if number > FORMAT:
        raise ValueError(
            f"state: a later release wrote it in format {number}, and this one reads 1 to {FORMAT}"
        )
    while state["format"] < FORMAT:
        state = _MIGRATIONS[state["format"]](state)
    return state


def _require_same_recipe(stored_fields: Mapping[str, Any], recipe: Recipe) -> None:
    require_known_fields("state", stored_fields, type(recipe))
    stored = asdict(type(recipe)(**stored_fields))  # a field that it lacks takes its default
    for name, value in asdict(recipe).items():
        if stored[name] != value:
            raise ValueError(f"state: its {name} is {stored[name]}, and this run's is {value}")


def write(path: Path, state: State) -> None:
    """A failure leaves an older checkpoint as it was."""
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch's complaint of a short archive hides the full disk
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def restore(path: Path, load_state_dict: Callable[[State], None]) -> None:
    """Hands a file's state to a trainer. If it cannot be used, a ValueError names the file."""
    try:
        load_state_dict(torch.load(path, "cpu", weights_only=True))
    except ValueError as error:
        reason = str(error).removeprefix("state: ")
    except _DAMAGE as error:
        if is_out_of_memory(error) or isinstance(error, PermissionError):
            raise  # the file may be sound, so nobody must be told to delete it
        reason = "it is damaged, or is not a checkpoint"
    else:
        return
    raise ValueError(f"{path}: {reason}. Delete it to start afresh")
