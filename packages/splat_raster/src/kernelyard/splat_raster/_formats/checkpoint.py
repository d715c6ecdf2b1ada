"""The formats of a trainer's state, their migrations, and the scene that a state holds.

docs/reference/splat-training.md lists the keys. A state has only tensors and plain values, so that
`weights_only=True` loads it. A new field of Recipe needs no new format. Any other change gets the
next number, and a function in `_MIGRATIONS` that brings the format before it up to date.
"""

import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .._runtime import TypeAndValueError, is_out_of_memory
from .._scene import NO_ORIGIN, Gaussians, moved
from .source import Source
from .stored import Stored, as_stored, require_count

State = Mapping[str, Any]

FORMAT = 2
ENDINGS = (".checkpoint", ".ckpt", ".pt", ".pth")  # no file of another name is ever unpickled
# What torch.load raises for a damaged file, and its readers for a state with parts missing.
DAMAGE = (RuntimeError, EOFError, LookupError, TypeError, OSError, pickle.UnpicklingError)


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
        "start": None,
        "as_format_1": True,
        "frame": None,
        "steps_done": state["steps_done"],
        "parameters": {
            name: {"values": values[i], "first_moment": first[i], "second_moment": second[i]}
            for i, name in enumerate(order)
        },
        "strategy": {"totals": state["totals"], "first_count": 0},
        "corrections": {},
        "least_log_scales": None,
    }


_MIGRATIONS: dict[int, Callable[[State], State]] = {1: _from_format_1}


def migrated(state: State) -> State:
    """The state in the newest format."""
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


def is_checkpoint(source: Source) -> bool:
    return source.name.endswith(ENDINGS) and source.start.startswith(b"PK")


def mapped(path: Path) -> State:
    """A file's state, whose tensors are read only when they are used."""
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=True)
    except ValueError as error:  # unlike those of `migrated`, it says nothing that a user can use
        raise pickle.UnpicklingError from error
    return migrated(state)


def _require_sound(source: Source) -> None:
    """torch.load checks no checksum, and would map a compressed entry as if it were not."""
    with zipfile.ZipFile(source.file) as archive:
        is_stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
        if not is_stored or archive.testzip():
            raise zipfile.BadZipFile


def _scene_of(state: State) -> Stored:
    values = {name: parts["values"] for name, parts in state["parameters"].items()}
    if not all(torch.is_tensor(x) and x.is_contiguous() for x in values.values()):
        raise TypeError  # with strides of zero, a small file could claim any size
    require_count(len(values["means"]))
    frame = state["frame"] or {"origin": NO_ORIGIN, "scene_origin": NO_ORIGIN}
    values = {name: x.clone() for name, x in values.items()}  # the file may be replaced
    values["means"] = moved(values["means"], old=frame["origin"], new=frame["scene_origin"])
    scene = Gaussians(**values, log_scales=True, logit_opacity=True)
    antialiased = state["recipe"].get("antialiased", False)
    return as_stored(scene.marked(antialiased=antialiased, origin=frame["scene_origin"]))


def read(source: Source) -> Stored:
    """The scene as it was when the checkpoint was written."""
    try:
        _require_sound(source)
        return _scene_of(mapped(source.path))
    except (*DAMAGE, AttributeError, UnicodeError, zipfile.BadZipFile) as error:
        if is_out_of_memory(error):
            raise
        raise ValueError("it is damaged, or is not a checkpoint") from None


def record_in(path: Path) -> str | None:
    """The record that the command put in a checkpoint. `path` is any file that `load` has read."""
    with path.open("rb") as file:
        if not is_checkpoint(Source(path, file)):
            return None
    record = mapped(path).get("record")
    return record if isinstance(record, str) else None
