"""Folders of numbered pictures."""

import re
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from .._frames import as_frame
from .._runtime import FileError
from .._runtime.programs.pictures import (
    Header,
    decode,
    header_of,
    open_picture,
    without_size_warnings,
)
from .pixels import channel_count, with_channels
from .source import MAX_PIXELS, Clip, Size, note, require_size_in_limits, resized
from .threads import WORKERS, mapped_ahead

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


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


def _read_header(path: Path) -> Header:
    with open_picture(path, max_pixels=MAX_PIXELS) as image:
        require_size_in_limits(path, Size(image.height, image.width))
        return header_of(image)


class Folder(Clip):
    """A folder of pictures, or one picture. If any has colour or alpha, all are read with it.

    The pictures must have one size, unless `any_sizes` is given; they are then resized to `size`.
    """

    def __init__(self, path: Path, *, any_sizes: bool = False) -> None:
        self.path = path
        self.files = _list_pictures(path)
        self.count = len(self.files)
        with without_size_warnings():
            headers = [_read_header(file) for file in self.files]
        self.channels = channel_count(
            has_colour=any(header.has_colour for header in headers),
            has_alpha=any(header.has_alpha for header in headers),
        )
        self.sizes = [Size(header.height, header.width) for header in headers]
        self.size = self.sizes[0]
        for file, size in zip(self.files, self.sizes, strict=True):
            if size != self.size and not any_sizes:
                raise FileError(file, f"it is {size}, but {self.files[0].name} is {self.size}")

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Tensor:
        with open_picture(self.files[number], max_pixels=MAX_PIXELS) as image:
            frame = as_frame("its pixels", decode(image))
        return resized(with_channels(frame, self.channels), self.size)

    def __iter__(self) -> Iterator[Tensor]:
        return mapped_ahead(self.__getitem__, range(len(self)), WORKERS)
