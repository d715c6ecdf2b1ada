"""Finding the mask that goes with each picture."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._runtime import some_of
from .folders import Finder, with_slashes
from .shots import Shot

_PICTURES_FOLDER = re.compile(r"images(_\d+)?|input", re.IGNORECASE)


class _MaskFolders:
    """The folders `masks`, `masks_2` and so on, in which masks lie as the pictures do in theirs."""

    def __init__(self, capture: Path, shots: Sequence[Shot]) -> None:
        self.finder = Finder()
        self.seen: set[Path] = set()
        self._root = capture if capture.is_dir() else capture.parent
        self._share_a_folder = len({shot.files[0].parent for shot in shots}) == 1

    def _places(self, shot: Shot) -> Iterator[tuple[Path, Path]]:
        """Yields the folders that may hold `masks`, each with the picture's path in that."""
        file = shot.files[0]
        for folder in file.parents[: len(with_slashes(shot.name).parts)]:
            if _PICTURES_FOLDER.fullmatch(folder.name):
                yield folder.parent, file.relative_to(folder)
                return
        if file.is_relative_to(self._root):
            yield self._root, file.relative_to(self._root)
        if self._share_a_folder:  # otherwise train/0.png and test/0.png would share a mask
            yield self._root, Path(file.name)

    def candidates(self, shot: Shot) -> Iterator[Path]:
        for parent, picture in self._places(shot):
            for folder in filter(os.path.isdir, self.finder.scaled_folders(parent / "masks")):
                self.seen.add(folder)
                # A scaled copy may have another suffix than the one that its mask is named after.
                whole_names = (picture.name, with_slashes(shot.name).name)
                for stem in (*whole_names, f"{picture.stem}.mask", picture.stem):
                    yield folder / picture.with_name(f"{stem}.png")

    def mask_of(self, shot: Shot) -> Path | None:
        if shot.mask:  # the capture names it
            return shot.mask if os.path.isfile(shot.mask) else None  # noqa: PTH113
        return next(filter(None, map(self.finder.picture, self.candidates(shot))), None)


def files_of_masks(capture: Path, shots: Sequence[Shot]) -> list[Path]:
    """Where the masks of these pictures are, or would be taken from. Nothing may write there."""
    present = [shot for shot in shots if shot.files]
    folders = _MaskFolders(capture, present)
    named = [shot.mask for shot in present if shot.mask]
    sought = [file for shot in present for file in folders.candidates(shot)]
    return [*named, *sought, *(file for folder in folders.seen for file in folder.rglob("*"))]


def with_masks(capture: Path, shots: Sequence[Shot]) -> list[Shot]:
    """Gives each of these pictures its mask, or none, and notes masks that seem to be missing."""
    folders = _MaskFolders(capture, shots)
    masked = [shot._replace(mask=folders.mask_of(shot)) for shot in shots]
    bare = [shot.name for shot in masked if not shot.mask]
    named = [shot.mask for shot in shots if shot.mask]
    if len(bare) == len(shots) and named:
        message = f"its masks are missing, such as {named[0]}, so all pixels count"
    elif len(bare) == len(shots) and folders.seen:
        example = with_slashes(bare[0])
        message = (
            f"{min(folders.seen)} is not used, since no mask there is named after a picture,"
            f" as {example}.png or {example.parent / example.stem}.png would be"
        )
    elif 0 < len(bare) < len(shots):
        message = (
            f"no mask was found for {len(bare)} of its {len(shots)} pictures,"
            f" so all of their pixels count: {some_of(bare)}"
        )
    else:
        return masked
    warnings.warn(f"{capture}: {message}", stacklevel=2)
    return masked
