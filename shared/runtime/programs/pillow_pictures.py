"""The pictures that Pillow decodes, which are all but some deep TIFFs."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike
from PIL import ExifTags, Image

from .decoding import Picture, Storage, decoding, image_of
from .levels import Samples, from_stored, rescaled

# Other formats' further frames are no animation. A phone's JPEG has a depth or gain map there.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP")
# Players show a GIF's frame for the second of these times if it asks for less than the first.
_GIF_LEAST_MILLISECONDS = 20
_GIF_DEFAULT_MILLISECONDS = 100
_PNG_BITS_AT = 24  # in the file
_PNG_START_BYTES = 2**16  # in which its colour tag is sought

# Decodes a frame of this number in 16-bit colour, as stored, or returns None if it cannot.
DeepDecoder = Callable[[int], Samples | None]


def _png_storage(file: BinaryIO, storage: Storage) -> Storage:
    """Adds what Pillow does not tell: a PNG's depth, and its tag for HDR and wide colour."""
    place = file.tell()
    file.seek(0)
    start = file.read(_PNG_START_BYTES).partition(b"IDAT")[0]
    file.seek(place)
    tag = start.partition(b"\0\0\0\4cICP")[2][:2]
    colour_space = (tag[0], tag[1]) if len(tag) == 2 else None
    bits = 16 if start[_PNG_BITS_AT : _PNG_BITS_AT + 1] == b"\x10" else 8
    return storage._replace(bits=bits, colour_space=colour_space)


def _deep_png(path: Path, number: int) -> Samples | None:
    from .ffmpeg_pictures import decode_still  # only these need PyAV

    return decode_still(path, "png") if number == 0 else None


def _is_deep(mode: str) -> bool:
    """Whether it is grey in 16 or 32 bits. Pillow itself brings deep colour to 8."""
    return mode == "F" or mode.startswith("I")


class _PillowPicture(Picture):
    def __init__(self, path: Path, image: Any, frame_count: int, decode_deep: DeepDecoder) -> None:
        self._image = image
        self._decode_deep = decode_deep
        size, self._bits = image.size, 32 if image.mode == "I" else 16
        with decoding(path):
            # A PNG's own `getexif` would decode all the pixels, in search of tags after them.
            exif = Image.Image.getexif(image)
            orientation, software = map(
                exif.get, (ExifTags.Base.Orientation, ExifTags.Base.Software)
            )
        if image.format == "TIFF":  # whether `size` obeys the orientation depends on the version
            tags = image.tag_v2
            size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
            self._bits = tags.get(ExifTags.Base.BitsPerSample, (1,))[0]
        super().__init__(
            path,
            size=size,
            orientation=orientation,
            has_colour=image.mode not in ("1", "L", "LA", "La") and not _is_deep(image.mode),
            has_alpha=image.has_transparency_data,
            frame_count=frame_count,
        )
        self.software = software
        bits = self._bits if image.format == "TIFF" or _is_deep(image.mode) else 8
        self.storage = Storage(image.format.lower(), max(8, bits), image.info.get("icc_profile"))

    def _load_deep(self) -> tuple[Samples, bool] | None:
        image = self._image
        if not _is_deep(image.mode):
            is_animated = self.frame_count > 1 and image.format != "TIFF"
            if not is_animated and (samples := self._decode_deep(image.tell())) is not None:
                return samples, False
            warnings.warn(
                f"{self.path} has {self.storage.bits} bits a channel, and is read in 8",
                stacklevel=1,
            )
            return None
        with decoding(self.path):
            image.load()
        self.milliseconds = image.info.get("duration", 0)
        return self._deep_grey(np.uint16), image.format == "TIFF"

    def _load(self, at_least: tuple[int, int] | None) -> tuple[Image.Image, bool]:
        image = self._image
        with decoding(self.path):
            if at_least:
                image.draft("RGB", at_least)
            image.load()
        self.milliseconds = image.info.get("duration", 0)
        if image.format == "GIF" and self.milliseconds < _GIF_LEAST_MILLISECONDS:
            self.milliseconds = _GIF_DEFAULT_MILLISECONDS
        is_deep = _is_deep(image.mode)
        plain = image_of(self._deep_grey(np.uint8)) if is_deep else self._in_plain_mode()
        return plain, image.format == "TIFF"

    def _deep_grey(self, dtype: DTypeLike) -> Samples:
        """The loaded image on the scale of this integer type. A transparent level becomes alpha."""
        stored = np.atleast_3d(np.asarray(self._image))
        grey = from_stored(self.path, stored, self._bits, dtype)
        if (transparent_level := self._image.info.get("transparency")) is None:
            return grey
        return np.dstack([grey, rescaled(stored != transparent_level, 1, dtype)])

    def _in_plain_mode(self) -> Image.Image:
        """Resolves a palette, CMYK and a transparent colour."""
        mode = "RGB" if self.header.has_colour else "L"
        if self._image.has_transparency_data:
            mode += "A"
        with decoding(self.path):
            plain: Image.Image = self._image
            return plain if plain.mode == mode else plain.convert(mode)


def _frame_numbers(path: Path, image: Any) -> Sequence[int]:
    if image.format not in _ANIMATED_FORMATS:
        return [image.tell()]
    with decoding(path):
        count = image.n_frames
    # An animated PNG may open with a picture for the programs that cannot play it.
    has_poster = count > 1 and image.info.get("default_image")
    return range(1 if has_poster else 0, count)


def pillow_pictures(
    path: Path,
    file: BinaryIO,
    numbers: Sequence[int] | None = None,
    decode_deep: DeepDecoder | None = None,
) -> Iterator[Picture]:
    """Yields the frames of these numbers, or by default those of the file's animation, if any."""
    # Given a path instead, Pillow would map the file, and scramble a TIFF that lies on its side.
    with decoding(path):
        image = Image.open(file)
    numbers = numbers or _frame_numbers(path, image)
    for number in numbers:
        if number != image.tell():
            with decoding(path):
                image.seek(number)
        picture = _PillowPicture(path, image, len(numbers), decode_deep or partial(_deep_png, path))
        if image.format == "PNG":
            picture.storage = _png_storage(file, picture.storage)
        yield picture
