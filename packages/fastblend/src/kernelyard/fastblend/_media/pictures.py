"""Folders of numbered pictures."""

import re
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from .._frames import as_frame
from .._runtime import filling
from .source import Clip, MediaError, note, require_size, resized
from .threads import WORKERS, mapped_ahead, working_behind

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
_GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16B", "I;16L")
_FAILURES = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)


def _natural_key(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name.lower())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)] + [0, path.name]


def list_pictures(path: Path) -> list[Path]:
    """In the order of their numbers. Beside numbered pictures, one with no number is a stray."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.iterdir()
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()
    ]
    if not files:
        raise MediaError(path, f"it holds no pictures ({', '.join(SUFFIXES)})")
    numbered = [file for file in files if re.search("[0-9]", file.stem)]
    if numbered and len(numbered) < len(files):
        strays = ", ".join(sorted(file.name for file in set(files) - set(numbered)))
        note(f"{path}: left out for having no number: {strays}")
    return sorted(numbered or files, key=_natural_key)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            require_size(path, image.height, image.width)
            yield image
    except MediaError:
        raise
    except UnidentifiedImageError:
        raise MediaError(path, "it is not a picture") from None
    except _FAILURES as error:
        raise MediaError(path, error) from None


def _header(path: Path) -> tuple[tuple[int, int], bool, bool]:
    """Its upright size, and whether it has colour and transparency."""
    with _opened(path) as image:
        # A PNG would be decoded whole in search of its tags.
        tagged = image.format != "PNG" or "exif" in image.info
        turned = tagged and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        size = (image.width, image.height) if turned else (image.height, image.width)
        return size, image.mode not in _GREY_MODES, image.has_transparency_data


class Folder(Clip):
    """Or one picture. If any has colour or transparency, all are read with it."""

    def __init__(self, path: Path, *, any_sizes: bool = False) -> None:
        self.path, self.files = path, list_pictures(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our limit is lower
            self.sizes, colours, alphas = zip(*map(_header, self.files), strict=True)
        self.size, self.count = self.sizes[0], len(self.files)
        self._colour, self._alpha = any(colours), any(alphas)
        self.channels = 1 + 2 * self._colour + self._alpha
        for file, (height, width) in zip(self.files, self.sizes, strict=True):
            if (height, width) != self.size and not any_sizes:
                first = f"{self.files[0].name} is {self.size[1]}x{self.size[0]}"
                raise MediaError(file, f"it is {width}x{height}, but {first}")

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Tensor:
        with _opened(self.files[number]) as image:
            upright = ImageOps.exif_transpose(image)
            if "transparency" in upright.info and upright.mode in ("L", "RGB"):
                upright = upright.convert(upright.mode + "A")
            frame = as_frame("its pixels", upright)
        colours = frame[..., : 3 if frame.shape[2] >= 3 and self._colour else 1]
        parts = [colours.expand(-1, -1, 1 + 2 * self._colour)]
        if self._alpha:
            opaque = frame.shape[2] % 2
            parts.append(torch.full_like(frame[..., :1], 255) if opaque else frame[..., -1:])
        return resized(frame if frame.shape[2] == self.channels else torch.cat(parts, 2), self.size)

    def __iter__(self) -> Iterator[Tensor]:
        return mapped_ahead(self.__getitem__, range(len(self)), WORKERS)


def as_image(frame: Tensor) -> Image.Image:
    if frame.shape[2] > 4:
        raise ValueError(f"frames: a picture has at most 4 channels, got {frame.shape[2]}")
    return Image.fromarray(frame.squeeze(2).cpu().numpy())


@contextmanager
def writing_folder(path: Path, stems: Sequence[str] = ()) -> Iterator[Callable[[Tensor], None]]:
    if path.exists() and not path.is_dir():
        raise MediaError(path, "it is not a folder")
    numbers = count()
    with filling(path) as staged, working_behind(WORKERS) as submit:

        def save(frame: Tensor, number: int) -> None:
            stem = stems[number] if stems else f"{number:05d}"
            as_image(frame).save(staged / f"{stem}.png", compress_level=1)

        yield lambda frame: submit(save, frame, next(numbers))
