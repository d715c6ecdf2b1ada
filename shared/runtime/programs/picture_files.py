"""Encoding a frame as a PNG, TIFF, EXR or DPX file. Importing this module imports Pillow."""

import io
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import PngImagePlugin

from .decoding import Storage, image_of
from .levels import MOST_HALF, Samples, in_type, to_linear

_PNG_HEADER_BYTES = 33  # its mark and its first chunk
_DEEP_PNG_FORMATS = {1: "gray16be", 2: "ya16be", 3: "rgb48be", 4: "rgba64be"}  # by channels
_PROFILE_KIND = slice(16, 20)  # in an ICC profile


def png_chunk(kind: bytes, content: bytes) -> bytes:
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, kind, content)
    return chunk.getvalue()


def _in_bits(samples: Samples, storage: Storage) -> Samples:
    return in_type(samples, np.uint8 if storage.bits == 8 else np.uint16)


def _in_colour(samples: Samples) -> Samples:
    channels = samples.shape[2]
    return samples if channels > 2 else samples[..., [0, 0, 0, 1][: channels + 2]]


def _profile_for(samples: Samples, storage: Storage) -> bytes | None:
    """A profile for other channels, such as CMYK's, no longer describes the pixels."""
    profile, kind = storage.icc_profile, b"RGB " if samples.shape[2] > 2 else b"GRAY"
    return profile if profile and profile[_PROFILE_KIND] == kind else None


def _png(samples: Samples, storage: Storage, exif: bytes) -> bytes:
    """Light compression lets the saving keep up with a GPU."""
    samples = _in_bits(samples, storage)
    if storage.bits == 8:
        file = io.BytesIO()
        image_of(samples).save(file, "PNG", compress_level=1, exif=exif)
        content = file.getvalue()
    else:
        from .ffmpeg_pictures import encode_still

        options = {"compression_level": "1", "pred": "up"}
        content = encode_still(samples, "png", _DEEP_PNG_FORMATS[samples.shape[2]], options)
    tags = b""
    if storage.colour_space:
        tags += png_chunk(b"cICP", bytes([*storage.colour_space, 0, 1]))  # RGB, in full range
    if profile := _profile_for(samples, storage):
        tags += png_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile))
    return content[:_PNG_HEADER_BYTES] + tags + content[_PNG_HEADER_BYTES:]


def _tiff(samples: Samples, storage: Storage, exif: bytes) -> bytes:
    import tifffile

    file, channels = io.BytesIO(), samples.shape[2]
    levels = _in_bits(samples, storage)
    tifffile.imwrite(
        file,
        levels[..., 0] if channels == 1 else levels,
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=None if channels % 2 else ["unassalpha"],
        compression="zlib",
        compressionargs={"level": 1},
        iccprofile=_profile_for(samples, storage),
        metadata=None,
        maxworkers=1,
    )
    return file.getvalue()


def _exr(samples: Samples, storage: Storage, exif: bytes) -> bytes:
    """In linear light, and premultiplied."""
    from .ffmpeg_pictures import encode_still

    light = _in_colour(in_type(samples, np.float32)).copy()
    light[..., :3] = to_linear(light[..., :3])
    has_alpha = light.shape[2] == 4
    if has_alpha:
        light[..., :3] *= light[..., 3:]
    if storage.bits == 16:  # FFmpeg would round towards zero
        light = light.clip(-MOST_HALF, MOST_HALF).astype(np.float16)
    options = {"format": "half" if storage.bits == 16 else "float", "compression": "zip16"}
    return encode_still(light, "exr", "gbrapf32le" if has_alpha else "gbrpf32le", options)


def _dpx(samples: Samples, storage: Storage, exif: bytes) -> bytes:
    """Alpha needs 8 bits or 16."""
    from .ffmpeg_pictures import DPX_COLOURS, encode_still

    levels = _in_colour(_in_bits(samples, storage))
    if levels.shape[2] == 4:
        pixel_format = "rgba" if storage.bits == 8 else "rgba64be"
    elif storage.bits in (8, 16):
        pixel_format = "rgb24" if storage.bits == 8 else "rgb48be"
    else:
        pixel_format = f"gbrp{storage.bits}be"
        levels = (in_type(levels, np.float32) * (2**storage.bits - 1)).round()
    content = bytearray(encode_still(levels, "dpx", pixel_format, {}))
    content[DPX_COLOURS] = storage.dpx_colours or b"\6\6"  # BT.709. FFmpeg would call it linear.
    return bytes(content)


class PictureFormat(NamedTuple):
    suffix: str
    depths: tuple[int, ...]  # in bits
    encode: Callable[[Samples, Storage, bytes], bytes]  # only an 8-bit PNG keeps the EXIF tags


PICTURE_FORMATS = {
    "png": PictureFormat(".png", (8, 16), _png),
    "tiff": PictureFormat(".tif", (8, 16), _tiff),
    "exr": PictureFormat(".exr", (16, 32), _exr),
    "dpx": PictureFormat(".dpx", (8, 10, 12, 16), _dpx),
}
