"""The still pictures that only FFmpeg reads or writes. Importing this module imports PyAV.

They are EXR and DPX, and the PNGs and TIFFs in 16-bit colour of which Pillow would keep 8 bits.
"""

import struct
import warnings
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .decoding import Picture, Storage, image_of
from .files import FileError
from .levels import MOST_HALF, Samples, from_linear, in_type, made_straight, rescaled
from .planes import frame_of_planes, is_planar, stacked_planes

DPX_COLOURS = slice(801, 803)  # in its header
_MAX_BYTES_A_PIXEL = 64  # in a file; four layers of RGBA floats
_EXR_TILES, _EXR_PARTS = 0x200, 0x1000  # among its flags


def _decoded(
    path: Path, content: bytes, codec: str, **settings: Any
) -> tuple[Any, list[av.VideoFrame]]:
    """Returns the decoder too, which knows the size and the format of a frame that it skipped."""
    decoder: Any = av.CodecContext.create(codec, "r")
    decoder.thread_count = 1
    for name, value in settings.items():
        setattr(decoder, name, value)
    try:
        return decoder, decoder.decode(av.Packet(content))
    except MemoryError:
        raise
    except av.FFmpegError as error:
        unread = f"a kind of {codec.upper()} that is not read"
        reason = f"it is cut off or damaged, past the limit of pixels, or {unread}"
        raise FileError(path, reason) from error


def decode_still(path: Path, codec: str) -> Samples:
    """A picture as stored: floats as they are, and integers on the scale of uint16."""
    # A strict decoder would refuse whole TIFFs, FFmpeg's own among them.
    options = {} if codec == "tiff" else {"err_detect": "explode"}
    _, frames = _decoded(path, path.read_bytes(), codec, options=options)
    if not frames:
        raise FileError(path, "it is cut off or damaged")
    frame = frames[0]
    if is_planar(frame):
        stored = stacked_planes(frame)
    elif frame.format.name in ("rgb24", "rgba", "rgb48le", "rgb48be", "rgba64le", "rgba64be"):
        stored = frame.to_ndarray()
    else:
        has_alpha = any(part.is_alpha for part in frame.format.components)
        return frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le")
    if stored.dtype.kind == "f":
        return stored.astype(np.float32)
    return rescaled(stored, 2 ** frame.format.components[0].bits - 1, np.uint16)


def encode_still(
    samples: NDArray[Any], codec: str, pixel_format: str, options: dict[str, str]
) -> bytes:
    """A file's content, for [H, W, C] on the scale of this pixel format."""
    if pixel_format.startswith(("rgb", "ya")):  # the channels lie side by side, in big-endian
        frame = av.VideoFrame(samples.shape[1], samples.shape[0], pixel_format)
        plane: Any = frame.planes[0]
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: len(samples)]
        packed = samples.astype(samples.dtype.newbyteorder(">"), order="C").reshape(
            len(samples), -1
        )
        rows[:, : packed[0].nbytes] = packed.view(np.uint8)
    else:
        frame = frame_of_planes(samples, pixel_format)
    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, pixel_format
    encoder.time_base, encoder.thread_count, encoder.options = Fraction(1), 1, options
    encoder.sample_aspect_ratio = Fraction(1)
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))


def _is_whole_exr(content: bytes) -> bool:
    """Whether every block of pixels lies within the file. FFmpeg makes a missing one black."""
    flags, at = struct.unpack_from("<I", content, 4)[0], 8
    try:
        while True:  # through the attributes of each part: a name, a type, a size and a value
            while content[at]:
                at = content.index(0, content.index(0, at) + 1) + 1
                at += 4 + struct.unpack_from("<I", content, at)[0]
            at += 1
            if not flags & _EXR_PARTS or not content[at]:
                break
        at += bool(flags & _EXR_PARTS)
        # A table of the blocks' places follows, up to the first block. A block ends its own
        # header, which gives its part and its position, with its size.
        size_at = 4 * bool(flags & _EXR_PARTS) + (16 if flags & _EXR_TILES else 4)
        table_end = len(content)
        while at < table_end:
            (block,) = struct.unpack_from("<Q", content, at)
            (size,) = struct.unpack_from("<I", content, block + size_at)
            if block <= at or block + size_at + 4 + size > len(content):
                return False
            at, table_end = at + 8, min(table_end, block)
    except (IndexError, ValueError, OverflowError, struct.error):
        return False
    return True


class FilmPicture(Picture):
    """An EXR or a DPX."""

    def __init__(self, path: Path, file: BinaryIO, codec: str, *, max_pixels: int) -> None:
        if file.seek(0, 2) > min(_MAX_BYTES_A_PIXEL * max_pixels, 2**31 - 2**10):
            raise FileError(path, "it is larger than the limit of 2 GiB")
        file.seek(0)
        content = file.read()
        options = {"max_pixels": str(max_pixels)}
        decoder, _ = _decoded(path, content, codec, skip_frame="ALL", options=options)
        if decoder.format is None or (codec == "exr" and not _is_whole_exr(content)):
            raise FileError(path, "it is cut off or damaged")
        parts = decoder.format.components
        super().__init__(
            path,
            size=(decoder.width, decoder.height),
            orientation=1,
            has_colour=len(parts) > 2,
            has_alpha=any(part.is_alpha for part in parts),
            frame_count=1,
        )
        self.storage = Storage(
            codec, parts[0].bits, dpx_colours=content[DPX_COLOURS] if codec == "dpx" else None
        )

    def _load_deep(self) -> tuple[Samples, bool]:
        samples = decode_still(self.path, self.storage.format)
        if self.storage.format != "exr":
            return in_type(samples, np.uint16), True
        samples = in_type(samples, np.float32)
        if not np.isfinite(samples).all():
            warnings.warn(
                f"{self.path.parent}: NaN is read as black, and infinity as {MOST_HALF}",
                stacklevel=1,
            )
            samples = np.nan_to_num(samples, posinf=MOST_HALF, neginf=-MOST_HALF)
        colours = slice(-1 if self.header.has_alpha else None)
        if self.header.has_alpha:
            if samples[samples[..., -1] <= 0][:, colours].any():
                warnings.warn(
                    f"{self.path.parent}: light in pixels that are clear is lost", stacklevel=1
                )
            samples = made_straight(samples)
        samples[..., colours] = from_linear(samples[..., colours])
        return samples, True

    def _load(self, at_least: tuple[int, int] | None) -> tuple[Image.Image, bool]:
        return image_of(in_type(self._load_deep()[0], np.uint8)), True
