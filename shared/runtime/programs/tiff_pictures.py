"""TIFFs. Pillow decodes the usual layouts, and tifffile those that Pillow refuses or misreads."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from PIL import ExifTags, Image, TiffImagePlugin

from .decoding import Picture, Storage, decoding, image_of
from .files import FileError
from .levels import Samples, from_stored, made_straight
from .pillow_pictures import pillow_pictures

_Tag = ExifTags.Base

_BIG_TIFF_MARKS = (b"II+\0", b"MM\0+")
TIFF_MARKS = (b"II*\0", b"MM\0*", *_BIG_TIFF_MARKS)  # a file's first four bytes

# The values of TIFF's tags.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_UNSIGNED = 1
_UNCOMPRESSED = 1
_LZW = 5
_IN_PLANES = 2
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_THUMBNAIL_OR_MASK = 0b101

_MAX_CHANNELS = 16  # all are decoded, though only the colours and the alpha are kept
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
    if page.photometric == _YCBCR and page.first(_Tag.YCbCrSubSampling, 1) != 1:
        return bool(is_compressed)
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
            raise FileError(path, "a TIFF of this layout is read only in grey or RGB")
        with decoding(path):
            self._stored = tiff.pages[page.number]
            planes, depth, height, width, interleaved = map(int, self._stored.shaped)
            dtype = self._stored.dtype
        self._page = page
        self._alpha = page.first(_Tag.ExtraSamples, 0)
        super().__init__(
            path,
            size=(width, height),
            orientation=page.first(_Tag.Orientation, 1),
            has_colour=page.photometric == _RGB,
            has_alpha=self._alpha in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA),
            frame_count=frame_count,
        )
        self._channels = (3 if self.header.has_colour else 1) + self.header.has_alpha
        if dtype is None or dtype.kind not in "uif" or depth != 1 or not width * height:
            raise FileError(path, "it is damaged, or its samples are not those of a picture")
        if not self._channels <= planes * interleaved <= _MAX_CHANNELS:
            expected = f"{self._channels} to {_MAX_CHANNELS}"
            raise FileError(path, f"expected {expected} channels, got {planes * interleaved}")
        profile = page.tags.get(_Tag.InterColorProfile)
        bits = max(8, self._stored.bitspersample)
        self.storage = Storage("tiff", bits, profile if isinstance(profile, bytes) else None)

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
        width, height = self.size
        if samples.ndim != 5:  # as tifffile gives a page with no data
            raise FileError(self.path, "it is damaged: a page has no pixels")
        return np.moveaxis(samples[:, 0], 0, -1).reshape(height, width, -1)[..., : self._channels]

    def _levels(self, dtype: DTypeLike) -> Samples:
        """The samples on the scale of this integer type, with black at zero."""
        levels = from_stored(self.path, self._samples(), self._stored.bitspersample, dtype)
        if self._page.photometric == _WHITE_IS_ZERO:
            levels[..., 0] = ~levels[..., 0]
        return levels

    def _load_deep(self) -> tuple[Samples, bool]:
        levels = self._levels(np.uint16)
        return made_straight(levels) if self._alpha == _PREMULTIPLIED_ALPHA else levels, False

    def _load(self, at_least: tuple[int, int] | None) -> tuple[Image.Image, bool]:
        image = image_of(self._levels(np.uint8))
        if self._alpha == _PREMULTIPLIED_ALPHA:
            mode = _PREMULTIPLIED_MODES[image.mode]
            image = Image.frombytes(mode, image.size, image.tobytes()).convert(image.mode)
        return image, False


def _deep_colours(path: Path, pages: list[_Page], start: bytes, number: int) -> Samples | None:
    """A page of 16-bit colour, of which Pillow would keep 8."""
    import tifffile

    page = next(page for page in pages if page.number == number)
    compression = page.first(_Tag.Compression, _UNCOMPRESSED)
    if page.photometric != _RGB:
        return None
    if compression in tifffile.TIFF.DECOMPRESSORS:
        with decoding(path):
            tiff = tifffile.TiffFile(path)
        with tiff:
            return _DeepPicture(path, tiff, page, len(pages))._load_deep()[0]
    # Painting programs like LZW, for which tifffile needs imagecodecs. FFmpeg reads a first page.
    if compression != _LZW or number != 0 or start[:4] in _BIG_TIFF_MARKS:
        return None
    from .ffmpeg_pictures import decode_still

    with decoding(path), Image.open(path) as image:
        image.load()  # FFmpeg would pass over a damaged strip
    try:
        samples = decode_still(path, "tiff")
    except FileError:  # it takes no tiles, for one
        return None
    is_premultiplied = page.first(_Tag.ExtraSamples, 0) == _PREMULTIPLIED_ALPHA
    return made_straight(samples) if is_premultiplied else samples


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
        numbers = [page.number for page in pages]
        yield from pillow_pictures(path, file, numbers, partial(_deep_colours, path, pages, start))
        return
    import tifffile  # few files need it, and it is slow to import

    with decoding(path):
        tiff = tifffile.TiffFile(file)
    with tiff:
        for page in pages:
            yield _DeepPicture(path, tiff, page, len(pages))
