"""Keyframes in files, and the frames that their names point to."""

import re
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from .pictures import Folder
from .source import Clip, MediaError, note


def _numbers(files: Sequence[Path]) -> list[int] | None:
    """From the last group of digits that tells the files apart."""
    groups = [re.findall("[0-9]+", file.stem)[::-1] for file in files]
    for digits in zip(*groups, strict=False):
        if len(set(numbers := list(map(int, digits)))) == len(files):
            return numbers
    return None


def _frames_of(keys: Folder, guide: Clip) -> Sequence[int | None]:
    """By equal names, or else by numbers. A video's frames count from 0."""
    own = _numbers(keys.files)
    if isinstance(guide, Folder):
        by_name = {file.stem: frame for frame, file in enumerate(guide.files)}
        if len(by_name) == len(guide) and all(file.stem in by_name for file in keys.files):
            return [by_name[file.stem] for file in keys.files]
    if own is None:
        note(
            f"{keys.path}: the names give no frame numbers, so the keys count from the first frame"
        )
        return range(len(keys))
    if not isinstance(guide, Folder):
        return own
    by_number = {n: frame for frame, n in enumerate(_numbers(guide.files) or range(len(guide)))}
    return [by_number.get(number) for number in own]


def read_keys(path: Path, guide: Clip) -> dict[int, Tensor]:
    """From a folder or from one picture, at the guide's size."""
    keys, found = Folder(path, any_sizes=True), {}
    if set(keys.sizes) != {guide.size}:
        note(
            f"the keys in {path} are resized to the {guide.size[1]}x{guide.size[0]} of {guide.path}"
        )
    keys.size = guide.size
    for number, (file, frame) in enumerate(zip(keys.files, _frames_of(keys, guide), strict=True)):
        if frame is None:
            raise MediaError(file, f"its name matches no frame of {guide.path}")
        if frame in found:
            raise MediaError(file, "another key is for the same frame")
        found[frame] = keys[number]
    return found
