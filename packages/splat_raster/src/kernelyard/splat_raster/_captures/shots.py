"""What a capture's files say, before any picture is read."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

_NAMES_SHOWN = 3  # in a warning

Size = tuple[int, int]  # width and height


class Lens(NamedTuple):
    """A camera's intrinsics and distortion, in the terms of one of COLMAP's models."""

    model: str
    width: int
    height: int
    parameters: tuple[float, ...]


class Shot(NamedTuple):
    """A photograph that has a pose."""

    name: str
    files: Sequence[Path]
    """The picture at each size that it has on disk. Empty if it is missing."""
    lens: Lens
    viewmat: Tensor
    """[4, 4] float64, from the world to the camera."""
    held_out: bool = False
    """Whether the capture itself lists it for testing."""


class Survey(NamedTuple):
    """What every reader returns. The points and their colours are as in `Capture`."""

    shots: list[Shot]
    points: Tensor | None = None
    colors: Tensor | None = None


def note_left_out(path: Path, names: Sequence[str], reason: str) -> None:
    """Warns of pictures that are not used, if there are any."""
    if not names:
        return
    listed = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN} more"
    warnings.warn(f"{path}: left out {reason}: {listed}", stacklevel=2)
