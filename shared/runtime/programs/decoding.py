"""What the decoders of pictures have in common: their result, and how their failures are told."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from .files import FileError
from .levels import Samples
from .orientation import Orientation

# For each value of EXIF's orientation tag, Pillow's one pass that makes the stored pixels upright.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OPPOSITES = {6: 8, 8: 6}  # every other orientation undoes itself


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Blames the file for a failure in the block, which must hold only calls of a decoder.

    Decoders raise nearly any exception for a damaged file, so no list of types could tell their
    failures from a bug of ours. A lack of memory is not the file's fault, and stays what it is.
    """
    try:
        yield
    except MemoryError:
        raise
    except UnidentifiedImageError as error:
        raise FileError(path, "it is not a picture") from error
    except Image.DecompressionBombError as error:
        raise FileError(path, error) from error
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        # Pillow's own decoders give no number, only words.
        if number == errno.ENOMEM or (number is None and "out of memory" in str(error)):
            raise MemoryError(str(error)) from error
        if number not in (None, errno.EINVAL):  # a damaged offset makes a seek invalid
            raise FileError(path, error) from error
        raise FileError(path, f"it is cut off or damaged ({error})") from error


def image_of(levels: Samples) -> Image.Image:
    """[H, W, C] uint8 as L, LA, RGB or RGBA."""
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


class Header(NamedTuple):
    """What a picture will be once it is decoded and upright."""

    width: int
    height: int
    has_colour: bool
    has_alpha: bool


class Storage(NamedTuple):
    """How a picture file holds its pixels, and what it says of their colours."""

    format: str = "png"  # in lower case
    bits: int = 8  # in a channel
    icc_profile: bytes | None = None
    colour_space: tuple[int, int] | None = None  # a PNG's primaries and transfer, as in H.273
    dpx_colours: bytes | None = None  # a DPX's transfer and colorimetry, a byte each


class Picture(ABC):
    """A still picture, or one frame of a file of several. It is not decoded yet.

    Attributes:
        size: the width and height as stored, whatever the orientation tag says.
        orientation: what that tag says.
        frame_count: of its whole file.
        milliseconds: how long an animation shows it, or 0. `decode` finds that out.
        software: the program that wrote it, if its EXIF tags say.
        storage: its format and its depth.
    """

    def __init__(
        self,
        path: Path,
        *,
        size: tuple[int, int],
        orientation: object,
        has_colour: bool,
        has_alpha: bool,
        frame_count: int,
    ) -> None:
        self.path = path
        self.size = size
        self.frame_count = frame_count
        self.milliseconds = 0.0
        self.software: object = None
        self.storage = Storage()
        self._tag = orientation if isinstance(orientation, int) else 1
        self.orientation = Orientation.of_exif(self._tag)
        self.header = Header(*self.orientation.upright_size(size), has_colour, has_alpha)

    def turn(self, *, to_upright: bool) -> Image.Transpose | None:
        """From the stored pixels to the upright ones, or back. None if they are the same."""
        return _TO_UPRIGHT.get(self._tag if to_upright else _OPPOSITES.get(self._tag, self._tag))

    def decode(
        self, *, upright: bool = True, at_least: tuple[int, int] | None = None
    ) -> Image.Image:
        """Returns the pixels in 8 bits, as L, LA, RGB or RGBA. Use them while the file is open.

        Args:
            upright: whether to obey the picture's orientation tag.
            at_least: a stored size that would do. A JPEG then decodes smaller, and faster.
        """
        image, is_upright = self._load(at_least)
        turn = None if upright == is_upright else self.turn(to_upright=upright)
        return image if turn is None else image.transpose(turn)

    def samples(self) -> Samples:
        """Returns the upright pixels in all their depth, with straight alpha.

        Only an EXR gives floats. Its light is on sRGB's curve, like any other picture's.
        """
        deep = self._load_deep() if self.storage.bits > 8 else None
        if deep is None:
            return np.atleast_3d(np.array(self.decode()))
        samples, is_upright = deep
        if not is_upright:
            samples = self.orientation.as_upright(samples)
        return samples.copy()

    @abstractmethod
    def _load_deep(self) -> tuple[Samples, bool] | None:
        """`_load` for more than 8 bits, or None if no decoder keeps them."""

    @abstractmethod
    def _load(self, at_least: tuple[int, int] | None) -> tuple[Image.Image, bool]:
        """Returns the pixels in 8 bits, and whether the decoder has obeyed the orientation tag."""
