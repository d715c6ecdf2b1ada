"""Folders of numbered pictures."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .._channels import channel_count, with_channels
from .._frames import FRAME_DTYPE
from .._runtime import FileError
from .._runtime.programs.decoding import Picture, Storage
from .._runtime.programs.pictures import (
    FILM_SUFFIXES,
    SUFFIXES,
    note_first_frames_only,
    open_picture,
    without_decoder_warnings,
)
from .numbering import frame_numbers, note_gaps
from .source import MAX_PIXELS, Clip, Size, note, require_size_in_limits
from .threads import WORKERS, mapped_ahead

PICTURE_SUFFIXES = (*SUFFIXES, *FILM_SUFFIXES)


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
        if file.suffix.lower() in PICTURE_SUFFIXES
        and not file.name.startswith(".")
        and file.is_file()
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
        raise FileError(path, f"it holds no pictures ({', '.join(PICTURE_SUFFIXES)})")
    numbered = [file for file in files if re.search("[0-9]", file.stem)]
    if numbered and len(numbered) < len(files):
        strays = ", ".join(sorted(file.name for file in set(files) - set(numbered)))
        note(f"{path}: left out for having no number: {strays}")
    return numbered or files


def upright_size(picture: Picture) -> Size:
    """The picture's size as a frame. One past the limits is refused."""
    size = Size(picture.header.height, picture.header.width)
    require_size_in_limits(picture.path, size)
    return size


def decoded_frame(picture: Picture, *, deep: bool) -> Tensor:
    """[H, W, C] with the picture's own channels and, if `deep`, its own depth."""
    return torch.from_numpy(
        picture.samples() if deep else np.atleast_3d(np.array(picture.decode()))
    )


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
        storages: list[Storage] = []
        with without_decoder_warnings():
            for file in self.files:
                with open_picture(file, max_pixels=MAX_PIXELS) as picture:
                    self.sizes.append(upright_size(picture))
                    headers.append(picture.header)
                    if not storages or picture.storage.bits > storages[-1].bits:
                        storages.append(picture.storage)
                    if picture.frame_count > 1:
                        animated.append(file)
        self.channels = channel_count(
            has_colour=any(header.has_colour for header in headers),
            has_alpha=any(header.has_alpha for header in headers),
        )
        self.size = self.sizes[0]
        self.storage = storages[-1]  # the deepest picture's
        self.numbers = frame_numbers(self.files)
        note_first_frames_only(animated)
        if are_keys:
            return
        for file, size in zip(self.files, self.sizes, strict=True):
            if size != self.size:
                raise FileError(file, f"it is {size}, but {self.files[0].name} is {self.size}")
        note_gaps(path, self.files, self.numbers)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Tensor:
        with open_picture(self.files[number], max_pixels=MAX_PIXELS) as picture:
            frame = decoded_frame(picture, deep=self.dtype != FRAME_DTYPE)
        return self._as_given(with_channels(frame, self.channels))

    def __iter__(self) -> Iterator[Tensor]:
        return mapped_ahead(self.__getitem__, range(len(self)), WORKERS)
