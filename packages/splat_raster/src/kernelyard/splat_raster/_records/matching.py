"""Giving a capture's pictures the poses and the split that they had at training."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from .._captures.coordinates import Coordinates
from .._captures.digests import sha256_of
from .._captures.shots import Shot, Survey, note_left_out
from .._runtime import some_of
from .record import Entry, Record


class Matched(NamedTuple):
    """A capture, as far as a scene's record knows it."""

    known: list[Shot]
    """With their poses and their split from the record."""
    new: list[Shot]
    """Not in the record, but posed in the scene's coordinates."""


def _same_pose(shot: Shot, entry: Entry, record: Record) -> bool:
    """Allows for a model that was written again as text, or in another format."""
    if shot.viewmat.shape != (4, 4):
        return False
    # Measured from a distant origin, poses that are metres apart would agree to many digits.
    now, then = map(Coordinates(record.origin).viewmat, (shot.viewmat, entry.viewmat))
    return torch.allclose(now, then, rtol=1e-4, atol=1e-4)


class _Index:
    """Finds a picture's entry, whatever the picture is called now."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.by_name = {entry.name: entry for entry in entries}
        self._sizes = {entry.file_bytes for entry in entries}
        self._by_content = defaultdict(list)
        for entry in entries:
            self._by_content[entry.file_sha256].append(entry)

    def by_content(self, shot: Shot) -> Entry | None:
        for file in shot.files:
            if file.stat().st_size in self._sizes:
                # Of pictures with the same bytes, its namesake, and else one that was trained on.
                same = self._by_content[sha256_of(file)]
                if same:
                    return min(same, key=lambda entry: (entry.name != shot.name, entry.held_out))
        return None


def match(path: Path, found: Survey, record: Record) -> Matched:
    """Pairs a capture with a record, and notes each difference. `path` is only for messages."""
    index = _Index(record.entries)
    shots = found.pictures()
    pairs: list[tuple[Shot, Entry]] = []
    new: list[Shot] = []
    edited: list[str] = []
    for shot in (shot for shot in shots if shot.files):
        entry = index.by_content(shot)
        namesake = index.by_name.get(shot.name)
        # Every capture has a 0001.jpg, so a name counts only if the pose does not contradict it.
        if not entry and namesake and (found.unposed or _same_pose(shot, namesake, record)):
            entry = namesake
            edited.append(shot.name)
        if entry:
            pairs.append((shot, entry))
        else:
            new.append(shot)
    if not pairs:
        return Matched([], [])

    if edited:
        warnings.warn(f"{path}: changed since training: {some_of(edited)}", stacklevel=2)
    paired_names = {entry.name for _, entry in pairs}
    note_left_out(path, [n for n in index.by_name if n not in paired_names], "for being missing")
    if not all(_same_pose(shot, entry, record) for shot, entry in pairs):
        if not found.unposed:
            message = "its poses have changed since training, so the recorded ones are used"
            warnings.warn(f"{path}: {message}; --no-record uses its own", stacklevel=2)
        note_left_out(path, [shot.name for shot in new], "for having no pose in the scene's record")
        new = []
    known = [
        shot._replace(lens=entry.lens, viewmat=entry.viewmat, held_out=entry.held_out)
        for shot, entry in pairs
    ]
    return Matched(known, new)
