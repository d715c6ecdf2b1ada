"""Where records are kept. They are looked up by a scene's bytes, so it can be renamed or moved."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._captures.digests import sha256_of
from .._captures.endings import RECORD_ENDING
from .._formats.checkpoint import record_in
from .._runtime import FileError, preparing, publishing, replacing, uninterrupted
from .record import MAX_FILE_BYTES, Record, parse_record, read_record


class Found(NamedTuple):
    record: Record
    file: Path


def record_beside(scene: Path) -> Path:
    return scene.with_name(scene.name + RECORD_ENDING)


def _spare_copy(scene_sha256: str) -> Path:
    """In the user's cache, for a scene that is moved away from its record."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    ours = os.environ.get("KERNELYARD_CACHE") or Path(caches, "kernelyard")
    return Path(ours, "records", scene_sha256 + RECORD_ENDING)


def save_with_record(path: Path, write: Callable[[Path], None], record: Record) -> None:
    """Writes a scene and its record. If either cannot be written, both stay as they were."""
    with preparing(path) as folder:
        write(staged := folder / path.name)
        scene_sha256 = sha256_of(staged)
        text = record.as_json(scene_sha256)
        with uninterrupted(), replacing(record_beside(path)) as unfinished:
            unfinished.write_text(text)
            with publishing(path):
                staged.replace(path)
    with suppress(OSError):  # a home that is full or read-only must not fail the run
        spare = _spare_copy(scene_sha256)
        with preparing(spare) as folder:
            (folder / spare.name).write_text(text)
            (folder / spare.name).replace(spare)


def _mentions(file: Path, scene_sha256: str) -> bool:
    """A quick look, which spares parsing every record of a folder."""
    try:
        return file.stat().st_size <= MAX_FILE_BYTES and scene_sha256.encode() in file.read_bytes()
    except OSError:
        return False


def _candidates(scene: Path, scene_sha256: str, folders: Sequence[Path]) -> Iterator[Path]:
    own = record_beside(scene)
    if os.path.isfile(own):  # noqa: PTH113  # pathlib raises for a name that is too long
        yield own
    near = dict.fromkeys([scene.parent, scene.resolve().parent, *folders])
    others = [file for folder in near for file in sorted(folder.glob(f"*{RECORD_ENDING}"))]
    for file in [*others, _spare_copy(scene_sha256)]:
        if file.resolve() != own.resolve() and _mentions(file, scene_sha256):
            yield file


def find_record(scene: Path, *folders: Path) -> Found | None:
    """Looks inside a checkpoint, beside the scene, in `folders`, and then in the user's cache.

    It reads the whole scene, so call it once `load` has refused a file that is past the limits.
    """
    if embedded := record_in(scene):
        return Found(parse_record(embedded, scene)[0], scene)
    scene_sha256 = sha256_of(scene)
    for file in _candidates(scene, scene_sha256, folders):
        try:
            record, its_scene = read_record(file)
        except (FileError, OSError) as error:
            warnings.warn(f"{error}, so it is not used", stacklevel=2)
            continue
        if its_scene == scene_sha256:
            return Found(record, file)
        warnings.warn(
            f"{file} is not used: {scene} has changed since. If it is still that scene, in the same"
            " coordinates, name the file with --record",
            stacklevel=2,
        )
    return None
