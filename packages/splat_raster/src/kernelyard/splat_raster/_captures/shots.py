"""What a capture's files say, before any picture is read."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

Size = tuple[int, int]  # width and height


class Lens(NamedTuple):
    """As COLMAP describes one."""

    model: str
    width: int
    height: int
    parameters: tuple[float, ...]


class Shot(NamedTuple):
    name: str
    files: Sequence[Path]
    """The picture at each size that it has on disk."""
    lens: Lens
    viewmat: Tensor
    tested: bool = False


class Survey(NamedTuple):
    shots: list[Shot]
    points: Tensor | None = None
    colors: Tensor | None = None


def note_left_out(path: Path, names: Sequence[str], reason: str) -> None:
    if names:
        more = f" and {len(names) - 3} more" * (len(names) > 3)
        warnings.warn(f"{path}: left out {reason}: {', '.join(names[:3])}{more}", stacklevel=2)
