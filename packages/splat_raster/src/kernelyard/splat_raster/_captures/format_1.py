"""A capture as release 78d7626 read it, which is what its checkpoints (format 1) resume on."""

from collections.abc import Sequence

from .._scene import NO_ORIGIN
from .folders import with_slashes
from .reading import Reading
from .shots import Shot, Survey


def _was_found(shot: Shot) -> bool:
    """That release allowed only for another case or suffix, and only in a file's own name."""
    name = with_slashes(shot.name)
    is_absolute = name.is_absolute() or ":" in "".join(name.parts[:1])
    folders = () if is_absolute else tuple(part for part in name.parent.parts if part != "..")
    return any(
        file.stem.lower() in (name.stem.lower(), name.name.lower())
        and file.parent.parts[len(file.parent.parts) - len(folders) :] == folders
        for file in shot.files
    )


def _shots_of_then(shots: Sequence[Shot]) -> list[Shot]:
    listed = [shot for shot in shots if shot.files and not shot.unread_by_format_1]
    # If it found none, it wrote no checkpoint, and the caller will say that this one is another's.
    return [shot for shot in listed if _was_found(shot)] or listed


def as_then(found: Survey, reading: Reading) -> tuple[Survey, Reading]:
    """What that release saw of a capture's files, and how it read the pictures."""
    found = found._replace(shots=_shots_of_then(found.shots))
    if found.points_unread_by_format_1:
        found = found._replace(points=None, colors=None)
    return found, reading._replace(
        origin=NO_ORIGIN,
        masks="ignore",
        transparency="flatten",
        fisheye="crop",
        split_lists="ignore",
    )
