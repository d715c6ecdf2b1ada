"""Keyframes in files, and the frames that their names point to."""

import re
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from .._runtime import FileError
from .pictures import Folder
from .source import Clip, note


def _numbers_in_names(files: Sequence[Path]) -> list[int] | None:
    """Each file's number, from the last group of digits that tells all the files apart.

    For "key7_v2" and "key9_v2" they are 7 and 9. Returns None if no group does.
    """
    groups_from_last = [re.findall("[0-9]+", file.stem)[::-1] for file in files]
    for group_of_each in zip(*groups_from_last, strict=False):
        numbers = [int(digits) for digits in group_of_each]
        if len(set(numbers)) == len(files):
            return numbers
    return None


def _frames_under(keys: Folder, guide: Clip) -> Sequence[int | None]:
    """For each key, the index of the guide's frame that it paints, or None if there is none.

    Keys go by equal names if all have one, and else by number. A video's frames count from 0.
    """
    if isinstance(guide, Folder):
        by_name = {file.stem: index for index, file in enumerate(guide.files)}
        if len(by_name) == len(guide) and all(file.stem in by_name for file in keys.files):
            return [by_name[file.stem] for file in keys.files]
    key_numbers = _numbers_in_names(keys.files)
    if key_numbers is None:
        note(
            f"{keys.path}: the names give no frame numbers, so the keys count from the first frame"
        )
        return range(len(keys))
    if not isinstance(guide, Folder):
        return key_numbers
    guide_numbers = _numbers_in_names(guide.files) or range(len(guide))
    by_number = {number: index for index, number in enumerate(guide_numbers)}
    return [by_number.get(number) for number in key_numbers]


def read_keys(path: Path, guide: Clip) -> dict[int, Tensor]:
    """Reads a folder of keys, or one picture, at the guide's size and by their frames' indices."""
    keys = Folder(path, are_keys=True)
    if set(keys.sizes) != {guide.size}:
        note(f"the keys in {path} are resized to the {guide.size} of {guide.path}")
    keys.size = guide.size
    found: dict[int, Tensor] = {}
    for number, index in enumerate(_frames_under(keys, guide)):
        if index is None:
            raise FileError(keys.files[number], f"its name matches no frame of {guide.path}")
        if index in found:
            raise FileError(keys.files[number], "another key is for the same frame")
        found[index] = keys[number]
    return found
