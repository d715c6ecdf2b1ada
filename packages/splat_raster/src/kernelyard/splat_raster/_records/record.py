"""A scene's record of its training, and its file.

docs/reference/splat-captures.md gives the format.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._captures.digests import sha256_of
from .._captures.reading import DEFAULT_HOLDOUT, Reading
from .._captures.shots import Lens, Shot
from .._runtime import FileError
from .._scene import NO_ORIGIN, Origin, as_origin

FORMAT = 1
MAX_FILE_BYTES = 2**28
# The fields that a record has in common with a `Reading`. Its entries hold the split.
_SETTINGS = ("downscale", "background", "origin", "masks", "transparency", "fisheye")


class Entry(NamedTuple):
    """One picture of the capture. The other fields are as in `Shot`."""

    name: str
    file_bytes: int
    file_sha256: str
    held_out: bool
    lens: Lens
    viewmat: Tensor

    @classmethod
    def of(cls, shot: Shot) -> "Entry":
        size, file = min((file.stat().st_size, file) for file in shot.files)  # the quickest to read
        return cls(shot.name, size, sha256_of(file), shot.held_out, shot.lens, shot.viewmat)


class Record(NamedTuple):
    """How `train` read its capture."""

    downscale: float | None
    background: tuple[float, float, float]
    entries: Sequence[Entry]
    origin: Origin = NO_ORIGIN
    """That of the views. The entries' poses are in the capture's own world."""
    masks: str = "use"
    transparency: str = "keep"
    fisheye: str = "full"

    @classmethod
    def of(cls, reading: Reading, entries: Sequence[Entry]) -> "Record":
        """`reading` has the origin that the views got."""
        return cls(entries=entries, **{name: getattr(reading, name) for name in _SETTINGS})

    def settings(self) -> dict[str, Any]:
        """What it fixes of a `Reading`."""
        return {name: getattr(self, name) for name in _SETTINGS}

    def as_json(self, scene_sha256: str) -> str:
        pictures = [
            entry._asdict() | {"lens": entry.lens._asdict(), "viewmat": entry.viewmat.tolist()}
            for entry in self.entries
        ]
        document = {
            "format": FORMAT,
            "scene_sha256": scene_sha256,
            **self.settings(),
            "pictures": pictures,
        }
        return json.dumps(document) + "\n"


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _entry(stored: Any) -> Entry:
    lens = stored["lens"]
    parameters = tuple(map(float, _typed(lens["parameters"], list)))
    viewmat = torch.tensor(stored["viewmat"], dtype=torch.float64, device="cpu").view(4, 4)
    if not viewmat.isfinite().all() or not all(map(math.isfinite, parameters)):
        raise ValueError("expected finite numbers")
    return Entry(
        name=_typed(stored["name"], str),
        file_bytes=_typed(stored["file_bytes"], int),
        file_sha256=_typed(stored["file_sha256"], str),
        held_out=_typed(stored["held_out"], bool),
        lens=Lens(
            _typed(lens["model"], str),
            _typed(lens["width"], int),
            _typed(lens["height"], int),
            parameters,
        ),
        viewmat=viewmat,
    )


def read_record(file: Path) -> tuple[Record, str]:
    """Returns the record, and the SHA-256 of its scene. A file that is of no use is a FileError."""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise FileError(file, "it is larger than the limit of 256 MiB")
    return parse_record(file.read_bytes(), file)


def parse_record(content: bytes | str, file: Path) -> tuple[Record, str]:
    """As `read_record`, for what was read from `file`."""
    try:
        document = json.loads(content)
        number = _typed(document["format"], int)
        if number <= FORMAT:
            settings = {name: document[name] for name in _SETTINGS}
            settings["origin"] = as_origin(settings["origin"])
            reading = Reading.checked(holdout=DEFAULT_HOLDOUT, **settings)
            entries = [_entry(stored) for stored in _typed(document["pictures"], list)]
            return Record.of(reading, entries), _typed(document["scene_sha256"], str)
    except (ValueError, LookupError, TypeError, RuntimeError, OverflowError):
        raise FileError(file, "it is damaged, or is not a scene's record") from None
    raise FileError(file, f"a later release wrote it in format {number}; this one reads {FORMAT}")
