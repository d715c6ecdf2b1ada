"""`transforms.json`, as nerfstudio, instant-ngp and the Blender sets have it."""

import json
from pathlib import Path
from typing import Any

from .._runtime import blaming
from .folders import Finder, with_slashes
from .frame_cameras import Frame, lens_of, states_size, viewmat_of
from .points import read_points
from .shots import Shot, Survey
from .split_lists import with_lists

_MAX_BYTES = 2**28


def parsed(file: Path) -> dict[str, Any]:
    """The file's top-level object, once it is known to have a list of frames."""
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    frames = document.get("frames") if isinstance(document, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError("expected an object with a list of 'frames'")
    return document


def _mask(frame: Frame, finder: Finder, folder: Path, photographs: list[Path]) -> Path | None:
    """The mask that the frame names. If it is missing, where it would be."""
    if not (name := frame.get("mask_path")):
        return None
    if not isinstance(name, str):
        raise ValueError(f"mask_path: expected text, got {name!r:.40}")
    # The tail of a path from another machine may lead to the photograph of the same name.
    files = finder.pictures(folder, name, home="masks")
    return next((file for file in files if file not in photographs), folder / with_slashes(name))


def _shot(frame: Frame, finder: Finder, folder: Path, held_out: bool) -> Shot:
    if not isinstance(name := frame.get("file_path"), str):
        raise ValueError(f"file_path: expected text, got {name!r:.40}")
    files = finder.pictures(folder, name)
    name = str(with_slashes(name)).removeprefix("images/")
    if not files:  # it will be left out, so its lens and its pose are not read
        return Shot.without_pose(name)
    return Shot(
        name,
        files,
        lens_of(frame, files[0]),
        viewmat_of(frame),
        held_out,
        mask=_mask(frame, finder, folder, files),
        way_up="by size" if states_size(frame) else "unknown",
    )


def _names(document: Frame, key: str) -> list[str]:
    names = document.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key}: expected a list of paths, got {names!r:.40}")
    return names


def read(file: Path, *, held_out: bool = False) -> Survey:
    """Reads one file. `held_out` marks its frames as the capture's own test views."""
    finder, shots = Finder(), []
    with blaming(file):
        document = parsed(file)
        for number, frame in enumerate(document["frames"]):
            with blaming(f"frame {number}"):
                shots.append(_shot(document | frame, finder, file.parent, held_out))
        lists = {part: _names(document, f"{part}_filenames") for part in ("train", "val", "test")}
        shots = with_lists(file, shots, **lists)
        cloud = document.get("ply_file_path")
        if not cloud or not isinstance(cloud, str):
            return Survey(shots, sources=[file, *finder.absent])
        cloud_file = finder.file(file.parent, cloud)
        return Survey(shots, *read_points(cloud_file), sources=[file, cloud_file, *finder.absent])
