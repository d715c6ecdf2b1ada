"""PyAV's frames of more than 8 bits as arrays, and back. Importing this module imports PyAV.

swscale only resamples chroma here. Its own way between deep YUV and RGB takes 65,280 for white,
which is four 10-bit levels off, and it clips floats.
"""

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from .colour_tags import FULL_RANGE, luma_weights
from .levels import Samples, rescaled, white_of


def _planes_of(frame: av.VideoFrame) -> list[NDArray[Any]]:
    """Writable views of a frame's channels in their usual order, if each has a full-size plane."""
    form: Any = frame.format
    kind = "f" if "f16" in form.name or "f32" in form.name else "u"
    dtype = np.dtype(
        f"{'>' if form.is_big_endian else '<'}{kind}{-(-form.components[0].bits // 8)}"
    )
    planes: list[Any] = [frame.planes[part.plane] for part in form.components]
    rows = (
        np.frombuffer(plane, dtype, frame.height * plane.line_size // dtype.itemsize)
        for plane in planes
    )
    return [each.reshape(frame.height, -1)[:, : frame.width] for each in rows]


def is_planar(frame: av.VideoFrame) -> bool:
    return len(frame.planes) == len(frame.format.components)


def stacked_planes(frame: av.VideoFrame) -> NDArray[Any]:
    """[H, W, C] as stored."""
    return np.stack(_planes_of(frame), 2)


def frame_of_planes(samples: NDArray[Any], pixel_format: str) -> av.VideoFrame:
    """Undoes `stacked_planes`."""
    height, width, _ = samples.shape
    frame = av.VideoFrame(width, height, pixel_format)
    for channel, plane in enumerate(_planes_of(frame)):
        plane[:] = samples[..., channel]
    return frame


def _to_yuv(
    channels: int, bits: int, matrix: int, colour_range: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The matrix and the offsets that turn 16-bit RGB or RGBA into stored levels."""
    red, blue = luma_weights(matrix)
    luma = np.array([red, 1 - red - blue, blue, 0])
    _, _, only_blue, only_alpha = units = np.eye(4)
    rows = [
        luma,
        (only_blue - luma) / (2 - 2 * blue),
        (units[0] - luma) / (2 - 2 * red),
        only_alpha,
    ]
    most, step = 2**bits - 1, 2 ** (bits - 8)
    is_full = colour_range == FULL_RANGE
    spans = [most] * 4 if is_full else [219 * step, 224 * step, 224 * step, most]
    offsets = np.array([0 if is_full else 16 * step, 128 * step, 128 * step, 0], np.float32)
    scaled = np.array(rows) * np.array(spans)[:, None] / white_of(np.uint16)
    return scaled[:channels, :channels], offsets[:channels]


def rgb_of_yuv(frame: av.VideoFrame, matrix: int) -> Samples:
    """A deep 4:4:4 frame as uint16."""
    stored = stacked_planes(frame)
    forwards, offsets = _to_yuv(
        stored.shape[2], frame.format.components[0].bits, matrix, frame.color_range
    )
    levels = (stored - offsets) @ np.linalg.inv(forwards).T.astype(np.float32)
    return rescaled(levels, white_of(np.uint16), np.uint16)


def yuv_of_rgb(pixels: Samples, *, bits: int, matrix: int, colour_range: int) -> av.VideoFrame:
    """RGB or RGBA in uint16 as a deep 4:4:4 frame."""
    channels = pixels.shape[2]
    forwards, offsets = _to_yuv(channels, bits, matrix, colour_range)
    levels = pixels.astype(np.float32) @ forwards.T.astype(np.float32) + offsets
    name = f"{'yuva' if channels == 4 else 'yuv'}444p{bits}le"
    frame = frame_of_planes(levels.round().clip(0, 2**bits - 1), name)
    frame.colorspace, frame.color_range = matrix, colour_range
    return frame
