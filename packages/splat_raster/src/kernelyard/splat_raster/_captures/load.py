"""`load_capture`: the door to the readers, which it imports only when it is called."""

import importlib
import signal
import threading
from collections.abc import Sequence
from pathlib import Path

from .._arguments import as_colour
from .._formats.files import PathName
from .._runtime import as_int, as_number, require_libraries
from .capture import Capture, View
from .shots import Shot

DEFAULT_HOLDOUT = 8


def _import_pycolmap() -> None:
    """Imports pycolmap, and takes SIGTERM back from its logger, which would abort the program."""
    importlib.import_module("pycolmap")
    handler = signal.getsignal(signal.SIGTERM)  # still the program's: Python missed the change
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _split(loaded: Sequence[tuple[Shot, View]], holdout: int) -> tuple[list[View], list[View]]:
    """The views to train on, and those to test on. A capture's own split comes first."""
    held_out = [shot.held_out for shot, _ in loaded]
    if not any(held_out) and holdout > 0 and len(loaded) > 1:
        held_out = [number % holdout == 0 for number in range(len(loaded))]
    train: list[View] = []
    test: list[View] = []
    for (_, view), held in zip(loaded, held_out, strict=True):
        (test if held else train).append(view)
    return train, test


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
    require_libraries("load_capture", "numpy", "PIL", "pycolmap", extra="train")
    _import_pycolmap()
    from .layouts import survey
    from .pictures import views_of

    if downscale is not None and not 1 <= as_number("downscale", downscale) <= 1024:
        raise ValueError(f"downscale: expected a number from 1 to 1024, got {downscale}")
    holdout, colour = as_int("holdout", holdout), as_colour(background)
    if holdout == 1:
        raise ValueError("holdout: 1 would leave nothing to train on; expected 0, or 2 or more")
    found = survey(Path(path), None if workspace is None else Path(workspace))
    shots = sorted(found.shots, key=lambda shot: shot.name)
    train, test = _split(views_of(Path(path), shots, downscale, colour), holdout)
    return Capture(train, test, found.points, found.colors, colour)
