"""TIFFs. Pillow decodes the usual layouts, and tifffile those that Pillow refuses or misreads."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from .decoding import Picture, decoding
from .files import FileError
from .levels import in_8_bits
from .pillow_pictures import pillow_pictures

_Tag = ExifTags.Base

_BIG_TIFF_MARKS = (b"II+\0", b"MM\0+")
TIFF_MARKS = (b"II*\0", b"MM\0*", *_BIG_TIFF_MARKS)  # a file's first four bytes

# The values of TIFF's tags.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSIGNED = 1
_UNCOMPRESSED = 1
_IN_PLANES = 2
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_THUMBNAIL_OR_MASK = 0b101

_PREMULTIPLIED_MODES = {"LA": "La", "RGBA": "RGBa"}


class _Page(NamedTuple):
    number: int
    tags: Mapping[int, Any]

    def first(self, tag: int, default: int) -> Any:
        """A tag's value, or its first if it has one for each channel."""
        value = self.tags.get(tag, default)
        return next(iter(value), default) if isinstance(value, tuple | bytes) else value

    @property
    def bits(self) -> Any:
        return self.first(_Tag.BitsPerSample, 1)

    @property
    def photometric(self) -> Any:
        return self.first(_Tag.PhotometricInterpretation, _WHITE_IS_ZERO)

    @property
    def channels(self) -> Any:
        return self.first(_Tag.SamplesPerPixel, 1)

    @property
    def is_in_planes(self) -> bool:
        return self.channels != 1 and self.first(_Tag.PlanarConfiguration, 1) == _IN_PLANES


def _list_pages(path: Path, file: BinaryIO, start: bytes) -> list[_Page]:
    """Follows the chain of pages to its end. Both decoders would stop in silence at a break."""
    # Pillow knows a BigTIFF only by its little-endian mark, but takes the byte order apart.
    header = _BIG_TIFF_MARKS[0] + start[4:16] if start[:4] in _BIG_TIFF_MARKS else start[:8]
    with decoding(path):
        tags = TiffImagePlugin.ImageFileDirectory_v2(header, prefix=start[:2])
    pages: dict[int, _Page] = {}  # by their places in the file
    while offset := tags.next:  # which stays as it was if a page's tags cannot be read
        if offset in pages:
            raise FileError(path, f"it is cut off or damaged at its page {len(pages)}")
        with decoding(path):
            file.seek(offset)
            tags.load(file)
            values = dict(tags)
        pages[offset] = _Page(len(pages), values)
    if not pages:
        raise FileError(path, "it is cut off or damaged: it has no pages")
    return list(pages.values())


def _suits_pillow(page: _Page, start: bytes) -> bool:
    """Whether Pillow reads it rightly. If so it is preferred, for it knows more compressions."""
    is_unsigned = page.first(_Tag.SampleFormat, _UNSIGNED) == _UNSIGNED
    is_compressed = page.first(_Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED
    is_big_endian = start.startswith(b"MM")
    if is_big_endian and start[:4] in _BIG_TIFF_MARKS:
        return False
    if page.channels == 2:  # grey or a palette, with alpha
        is_plain = not page.is_in_planes and page.photometric != _WHITE_IS_ZERO
        return bool(page.bits == 8 and is_unsigned and is_plain)
    if page.bits in (1, 2, 4, 8):
        return bool(is_unsigned)
    if page.photometric == _WHITE_IS_ZERO:
        return False
    if page.channels != 1:
        return bool(page.bits == 16 and is_unsigned and (is_compressed or not page.is_in_planes))
    if is_unsigned:
        return bool(page.bits == 16 or (page.bits == 12 and not is_big_endian))
    # Pillow swaps the bytes of a compressed big-endian float or signed integer twice.
    return page.bits == 32 and not (is_big_endian and is_compressed)


class _DeepPicture(Picture):
    def __init__(self, path: Path, tiff: Any, page: _Page, frame_count: int) -> None:
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            raise FileError(path, f"a TIFF of this layout in {page.bits} bits must be grey or RGB")
        with decoding(path):
            self._stored = tiff.pages[page.number]
            size = int(self._stored.imagewidth), int(self._stored.imagelength)
        self._page = page
        self._alpha = page.first(_Tag.ExtraSamples, 0)
        super().__init__(
            path,
            size=size,
            orientation=page.first(_Tag.Orientation, 1),
            has_colour=page.photometric == _RGB,
            has_alpha=self._alpha in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA),
            frame_count=frame_count,
        )

    def _samples(self) -> Any:
        """[H, W, C], without any channels past the alpha."""
        stored = self._stored
        try:
            with decoding(self.path):
                samples = stored.asarray(squeeze=False, maxworkers=1)
        except FileError as failure:
            if "imagecodecs" not in str(failure.__cause__):
                raise
            reason = "a TIFF of this depth and compression needs imagecodecs; install that package"
            raise FileError(self.path, reason) from failure.__cause__
        planes, _depth, height, width, interleaved = samples.shape
        channels = (3 if self.header.has_colour else 1) + self.header.has_alpha
        if planes * interleaved < channels or samples.dtype.kind not in "uif" or not samples.size:
            raise FileError(self.path, "its samples are not those of a picture")
        return np.moveaxis(samples[:, 0], 0, -1).reshape(height, width, -1)[..., :channels]

    def _load(self, at_least: tuple[int, int] | None) -> tuple[Image.Image, bool]:
        levels = in_8_bits(self.path, self._samples(), self._stored.bitspersample)
        if self._page.photometric == _WHITE_IS_ZERO:
            levels[..., 0] = ~levels[..., 0]
        image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        if self._alpha == _PREMULTIPLIED_ALPHA:
            mode = _PREMULTIPLIED_MODES[image.mode]
            image = Image.frombytes(mode, image.size, image.tobytes()).convert(image.mode)
        return image, False


def tiff_pictures(path: Path, file: BinaryIO, start: bytes) -> Iterator[Picture]:
    """Yields each page but the thumbnails and masks. `start` is the file's first 16 bytes."""
    pages = _list_pages(path, file, start)
    kinds = (page.first(_Tag.NewSubfileType, 0) for page in pages)
    pages = [
        page
        for page, kind in zip(pages, kinds, strict=True)
        if not (isinstance(kind, int) and kind & _THUMBNAIL_OR_MASK)
    ] or pages[:1]
    file.seek(0)
    if all(_suits_pillow(page, start) for page in pages):
        yield from pillow_pictures(path, file, [page.number for page in pages])
        return
    import tifffile  # few files need it, and it is slow to import

    with decoding(path):
        tiff = tifffile.TiffFile(file)
    with tiff:
        for page in pages:
            yield _DeepPicture(path, tiff, page, len(pages))
