"""Folders of numbered pictures."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .._runtime import FileError
from .._runtime.programs.decoding import Picture
from .._runtime.programs.pictures import (
    SUFFIXES,
    note_first_frames_only,
    open_picture,
    without_decoder_warnings,
)
from .pixels import channel_count, with_channels
from .source import MAX_PIXELS, Clip, Size, note, require_size_in_limits, resized
from .threads import WORKERS, mapped_ahead

_GAPS_SHOWN = 3  # in a note


def _natural_order(path: Path) -> list[str | int]:
    """A key that sorts "frame9" before "Frame10"."""
    parts = re.split(r"([0-9]+)", path.name.lower())  # text and digits in turn, text at both ends
    key: list[str | int] = [int(part) if index % 2 else part for index, part in enumerate(parts)]
    # The exact name breaks ties. The 0 keeps it from being compared with another key's number.
    return [*key, 0, path.name]


def pictures_in(folder: Path) -> list[Path]:
    """Every file that a reader of the folder would consider, in the order of their numbers."""
    files = (
        file
        for file in folder.iterdir()
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()
    )
    return sorted(files, key=_natural_order)


def _list_pictures(path: Path) -> list[Path]:
    """A folder's pictures in the order of their numbers, or the one picture that `path` is.

    Among numbered pictures, one with no number is a stray and is left out.
    """
    if not path.is_dir():
        return [path]
    files = pictures_in(path)
    if not files:
        raise FileError(path, f"it holds no pictures ({', '.join(SUFFIXES)})")
    numbered = [file for file in files if re.search("[0-9]", file.stem)]
    if numbered and len(numbered) < len(files):
        strays = ", ".join(sorted(file.name for file in set(files) - set(numbered)))
        note(f"{path}: left out for having no number: {strays}")
    return numbered or files


def _rising_numbers(files: list[Path]) -> list[int]:
    """The first group of digits that differs among the names, if it rises throughout."""
    groups = [re.findall("[0-9]+", file.stem) for file in files]
    for group_of_each in zip(*groups, strict=False):
        numbers = [int(digits) for digits in group_of_each]
        if len(set(numbers)) > 1:
            return numbers if all(a < b for a, b in pairwise(numbers)) else []
    return []


def _note_gaps(folder: Path, files: list[Path]) -> None:
    """Tells of missing numbers. A sequence may count in any steady step, or be named by times."""
    numbers = _rising_numbers(files)
    steps = [after - before for before, after in pairwise(numbers)]
    step = min(steps, default=1)
    is_counted = step == 1 or (
        all(each % step == 0 for each in steps) and 2 * steps.count(step) >= len(steps)
    )
    gaps = [index for index, each in enumerate(steps) if each > step]
    if not gaps or not is_counted:
        return
    missing = sum(each // step - 1 for each in steps)
    places = [f"between {files[at].name} and {files[at + 1].name}" for at in gaps[:_GAPS_SHOWN]]
    if len(gaps) > _GAPS_SHOWN:
        places.append(f"and in {len(gaps) - _GAPS_SHOWN} more places")
    amount = "1 frame is" if missing == 1 else f"{missing} frames are"
    note(f"{folder}: {amount} missing, so those that follow come early: {', '.join(places)}")


def upright_size(picture: Picture) -> Size:
    """The picture's size as a frame. One past the limits is refused."""
    size = Size(picture.header.height, picture.header.width)
    require_size_in_limits(picture.path, size)
    return size


def decoded_frame(picture: Picture) -> Tensor:
    """[H, W, C] uint8, with the picture's own channels."""
    return torch.from_numpy(np.atleast_3d(np.array(picture.decode())))


class Folder(Clip):
    """A folder of pictures, or one picture. If any has colour or alpha, all are read with it.

    With `are_keys`, their numbers may have gaps, and their sizes may differ: each is resized to
    `size`.
    """

    def __init__(self, path: Path, *, are_keys: bool = False) -> None:
        self.path = path
        self.files = _list_pictures(path)
        self.count = len(self.files)
        self.sizes: list[Size] = []
        headers, animated = [], []
        with without_decoder_warnings():
            for file in self.files:
                with open_picture(file, max_pixels=MAX_PIXELS) as picture:
                    self.sizes.append(upright_size(picture))
                    headers.append(picture.header)
                    if picture.frame_count > 1:
                        animated.append(file)
        self.channels = channel_count(
            has_colour=any(header.has_colour for header in headers),
            has_alpha=any(header.has_alpha for header in headers),
        )
        self.size = self.sizes[0]
        note_first_frames_only(animated)
        if are_keys:
            return
        for file, size in zip(self.files, self.sizes, strict=True):
            if size != self.size:
                raise FileError(file, f"it is {size}, but {self.files[0].name} is {self.size}")
        _note_gaps(path, self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Tensor:
        with open_picture(self.files[number], max_pixels=MAX_PIXELS) as picture:
            frame = decoded_frame(picture)
        return resized(with_channels(frame, self.channels), self.size)

    def __iter__(self) -> Iterator[Tensor]:
        return mapped_ahead(self.__getitem__, range(len(self)), WORKERS)
