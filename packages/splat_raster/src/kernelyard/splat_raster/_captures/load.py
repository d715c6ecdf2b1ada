"""`load_capture` and its steps: the door to the readers, which it imports only when called."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from .._arguments import as_colour
from .._formats.files import PathName
from .._runtime import as_int, as_number, as_path, require_libraries
from .capture import Capture
from .colmap_library import require_pycolmap
from .shots import Shot, Survey

DEFAULT_HOLDOUT = 8


class Reading(NamedTuple):
    """How to read a capture's pictures. The fields are `load_capture`'s arguments."""

    downscale: float | None
    holdout: int
    background: tuple[float, float, float]

    @classmethod
    def checked(
        cls, downscale: float | None, holdout: int, background: Sequence[float]
    ) -> "Reading":
        if downscale is not None and not 1 <= as_number("downscale", downscale) <= 1024:
            raise ValueError(f"downscale: expected a number from 1 to 1024, got {downscale}")
        if as_int("holdout", holdout) == 1:
            raise ValueError("holdout: 1 would leave nothing to train on; expected 0, or 2 or more")
        return cls(downscale, as_int("holdout", holdout), as_colour(background))


def open_capture(path: Path) -> Survey:
    """Lists a capture's files, and reads the poses that it has. It decodes no picture."""
    require_libraries("load_capture", "numpy", "PIL", extra="train")
    from .layouts import survey

    return survey(path)


def with_poses(found: Survey, workspace: Path | None, *, for_scene: Path | None = None) -> Survey:
    """Poses bare photographs, as `photographs.read` does. Other captures stay as they are."""
    from . import photographs

    return photographs.read(found.unposed, workspace, for_scene) if found.unposed else found


def split(shots: Sequence[Shot], holdout: int) -> list[Shot]:
    """Marks every so many of the pictures that are there as held out, unless some are already."""
    present = sorted((shot for shot in shots if shot.files), key=lambda shot: shot.name)
    if holdout > 0 and len(present) > 1 and not any(shot.held_out for shot in present):
        present = [shot._replace(held_out=n % holdout == 0) for n, shot in enumerate(present)]
    return [*present, *(shot for shot in shots if not shot.files)]


def read_capture(path: Path, found: Survey, shots: Sequence[Shot], reading: Reading) -> Capture:
    """Reads the pictures of `shots`, which are already split. The points are those of `found`."""
    from .pictures import views_of

    if any(shot.files and shot.lens.needs_pycolmap() for shot in shots):
        require_pycolmap(f"{path}: removing its lens distortion")  # before any thread wants it
    by_name = sorted(shots, key=lambda shot: shot.name)
    loaded = views_of(path, by_name, reading.downscale, reading.background)
    train = [view for shot, view in loaded if not shot.held_out]
    test = [view for shot, view in loaded if shot.held_out]
    return Capture(train, test, found.points, found.colors, reading.background)


def load_capture(
    path: PathName,
    *,
    downscale: float | None = None,
    holdout: int = DEFAULT_HOLDOUT,
    background: Sequence[float] = (0, 0, 0),
    workspace: PathName | None = None,
) -> Capture:
    """Reads a COLMAP project, a `transforms.json` or its folder, or a bare folder of photographs.

    Lens distortion is removed, and each picture is cropped to what is left of it. Pictures that
    are missing or have no pose are left out with a warning.

    Args:
        downscale: what the cameras' sizes are divided by. A folder such as `images_4` is used if
            it is large enough. By default, the least power of two that gives 1600 pixels or fewer.
        holdout: every so many pictures, by name, go to `test`; 0 for none. A set with its own
            `transforms_test.json` keeps its split.
        background: the colour that transparent pictures are laid over.
        workspace: a folder that keeps the poses found for bare photographs, for the next call.
    """
    reading = Reading.checked(downscale, holdout, background)
    path = as_path("path", path)
    workspace = None if workspace is None else as_path("workspace", workspace)
    with torch.device("cpu"):  # whatever torch's default device is
        found = with_poses(open_capture(path), workspace)
        return read_capture(path, found, split(found.shots, reading.holdout), reading)
