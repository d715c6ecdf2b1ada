"""Encoding frames as a video. Importing this module imports PyAV (17 or later) and NumPy.

`save_video` does the whole job for RGB frames at a steady rate. For other timing, colours or
tracks, make an `Encoder` inside `creating_video`.
"""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from torch import Tensor

from .colour_tags import BT2020, FULL_RANGE, LIMITED_RANGE, SRGB, ColourTags, in_swscale, matrix_for
from .fields import marked_interlaced
from .levels import Samples, in_type
from .planes import yuv_of_rgb
from .video import Container, creating_video, reformat
from .video_codecs import CODECS, LEAST_HEVC_WIDTH, Encoding, codecs_for


class Encoder:
    """A container's video stream. Pass each frame to `convert`, then `encode`, and `finish`.

    Args:
        suffix: the file's, one of `SUFFIXES` in any case.
        rate: frames a second.
        quality: the codec's constant rate factor, from 0 to 51; lower is finer.
        time_base: the seconds in a tick, the unit of `encode`. By default a tick is a frame.
        encoding: by default, 8 bits in the container's usual codec.
    """

    def __init__(
        self,
        container: Container,
        suffix: str,
        *,
        width: int,
        height: int,
        rate: Fraction,
        quality: int,
        time_base: Fraction | None = None,
        tags: ColourTags = SRGB,
        encoding: Encoding | None = None,
    ) -> None:
        self._container = container
        self._time_base = time_base or 1 / rate
        self._durations: dict[int, int] = {}  # by their starts, of frames still in the codec
        self._count = 0
        self._encoding = encoding = encoding or Encoding(codecs_for(suffix)[0])
        if encoding.codec == "hevc" and width < LEAST_HEVC_WIDTH:
            raise ValueError(f"hevc: expected frames at least {LEAST_HEVC_WIDTH} wide, got {width}")
        codec = CODECS[encoding.codec]
        self.stream = container.add_stream(codec.encoder, rate, encoding.options(quality))
        context = self.stream.codec_context
        self._pixel_format = encoding.pixel_format(width=width, height=height)
        context.width, context.height, context.pix_fmt = width, height, self._pixel_format
        if codec.is_rgb:
            tags = tags._replace(colorspace=0, color_range=FULL_RANGE)
        elif encoding.codec == "prores":
            tags = tags._replace(color_range=LIMITED_RANGE)
        self._tags = tags
        self._matrix = matrix_for(tags.colorspace, width=width, height=height)
        for name, value in tags._asdict().items():
            setattr(context, name, value)
        if encoding.codec == "hevc" and suffix.lower() != ".mkv":
            context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's usual tag
        context.thread_type = "AUTO"
        context.time_base = self.stream.time_base = self._time_base

    def convert(self, pixels: Samples) -> av.VideoFrame:
        """Puts RGB or RGBA [H, W, C] in the stream's format. Many threads may call it at once."""
        is_deep = av.VideoFormat(self._pixel_format).components[0].bits > 8
        is_rgb = CODECS[self._encoding.codec].is_rgb
        pixels = np.ascontiguousarray(in_type(pixels, np.uint16 if is_deep else np.uint8))
        colour_range = self._tags.color_range or LIMITED_RANGE
        if is_deep and not is_rgb:
            frame = yuv_of_rgb(pixels, bits=10, matrix=self._matrix, colour_range=colour_range)
        else:
            packed = ("rgb48le", "rgba64le") if is_deep else ("rgb24", "rgba")
            frame = av.VideoFrame.from_ndarray(pixels, packed[pixels.shape[2] == 4])
        if self._encoding.field_order:  # first, so that swscale keeps the fields' chroma apart
            frame = marked_interlaced(frame, self._encoding.field_order)
        if is_rgb or is_deep:
            frame = reformat(
                frame,
                format=self._pixel_format,
                src_color_range=frame.color_range,
                dst_color_range=colour_range,
            )
        else:
            if self._matrix == BT2020:
                frame.colorspace = BT2020  # PyAV 17 ignores this choice, and takes the frame's
            frame = reformat(
                frame,
                format=self._pixel_format,
                dst_colorspace=in_swscale(self._matrix),
                dst_color_range=colour_range,
            )
        for name, value in self._tags._asdict().items():  # ProRes takes its tags from the frames
            setattr(frame, name, value)
        return frame

    def encode(self, frame: av.VideoFrame, *, start: int, duration: int = 1) -> None:
        """Adds a result of `convert`. Both times are in ticks, and the starts must rise."""
        frame.pts, frame.time_base = start, self._time_base
        self._durations[start] = duration
        self._count += 1
        self._write(self.stream.encode(frame))

    def finish(self) -> None:
        """Writes the frames that the codec still holds."""
        packets = self.stream.encode(None)
        if self._count <= 2:  # x265 gives so few no valid decoding times, and none is reordered
            for packet in packets:
                packet.dts = packet.pts
        self._write(packets)

    def _write(self, packets: Iterable[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._container.mux(packet)


def save_video(
    path: Path, frames: Iterable[Tensor], *, width: int, height: int, rate: int, quality: int
) -> None:
    """Writes sRGB frames [height, width, 3] uint8. The file appears only if all goes well.

    `path` ends in one of `SUFFIXES`; `rate` and `quality` are as for `Encoder`.
    """
    with creating_video(path) as container:
        encoder = Encoder(
            container, path.suffix, width=width, height=height, rate=Fraction(rate), quality=quality
        )
        for number, frame in enumerate(frames):
            encoder.encode(encoder.convert(frame.cpu().numpy()), start=number)
        encoder.finish()
