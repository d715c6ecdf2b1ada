"""Reading video files."""

from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from torch import Tensor

from .._frames import FRAME_BITS
from .._runtime import FileError
from .._runtime.programs.video import Container, open_video, reformat
from .pixels import FORMATS, bit_depth, channels_to_read
from .source import MAX_PIXELS, Clip, Size, note, require_size_in_limits, resized
from .threads import CONVERTERS, mapped_ahead
from .timing import DEFAULT_RATE, FrameTime


def _as_fraction(ratio: Any) -> Fraction:
    """PyAV's ratios are not always Python's own fractions."""
    return Fraction(ratio.numerator, ratio.denominator)


class Video(Clip):
    """A file's first video stream.

    Attributes:
        first_frame: as it was decoded. Its format and tags stand for the whole video's.
        quarter_turns: anticlockwise, from the stored frames to upright ones.
        time_base, times: the seconds in a tick, and the times of the frames read so far.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self.times: list[FrameTime] = []
        with open_video(path) as container:
            stream = self._stream_of(container)
            first = next(self._decode(container), None)
            if first is None:
                raise FileError(path, "it holds no frames")
            self.count = stream.frames or None
            self.time_base = _as_fraction(stream.time_base)
            self.rate = _as_fraction(stream.guessed_rate or stream.average_rate or DEFAULT_RATE)
            self.pixel_aspect = stream.sample_aspect_ratio
            self.has_sound = bool(container.streams.audio)
        self.first_frame = first
        self.quarter_turns = round(first.rotation / 90) % 4
        if self.quarter_turns % 2:
            self.size = Size(height=first.width, width=first.height)
        else:
            self.size = Size(height=first.height, width=first.width)
        self.channels = channels_to_read(first.format)
        if (bits := bit_depth(first.format)) > FRAME_BITS:
            note(f"{path} has {bits} bits a channel, and is read in {FRAME_BITS}")

    def _stream_of(self, container: Container) -> Any:
        cover_art = av.stream.Disposition.attached_pic
        moving = (each for each in container.streams.video if not each.disposition & cover_art)
        stream = next(moving, None)
        if stream is None or stream.codec_context is None:
            raise FileError(self.path, "it holds no video that can be decoded")
        return stream

    def _decode(self, container: Container) -> Iterator[av.VideoFrame]:
        stream = self._stream_of(container)
        context = stream.codec_context
        if context.width and context.height:
            require_size_in_limits(self.path, Size(context.height, context.width))
        context.options = {"max_pixels": str(MAX_PIXELS)}  # a later frame may claim to be larger
        context.thread_type = "AUTO"
        context.thread_count = CONVERTERS
        previous_was_damaged = False
        for packet in container.demux(stream):
            if packet.size == 0 and previous_was_damaged:  # an empty packet marks the end
                raise FileError(self.path, "it is cut off")
            previous_was_damaged = packet.is_corrupt
            yield from packet.decode()

    def _decode_and_keep_times(self) -> Generator[av.VideoFrame, None, None]:
        times = self.times = []  # its own list, in case an earlier reading is still going on
        with open_video(self.path) as container:
            for frame in self._decode(container):
                times.append(FrameTime(frame.pts, frame.duration))
                yield frame

    def _as_upright_frame(self, decoded: Any) -> Tensor:
        pixel_format = FORMATS[self.channels].name
        converted = reformat(
            decoded,
            width=self.first_frame.width,
            height=self.first_frame.height,
            format=pixel_format,
            src_color_range=decoded.color_range,
        )
        pixels = np.rot90(np.atleast_3d(converted.to_ndarray()), self.quarter_turns)
        # Pixels that needed no conversion are still the decoder's, and turned ones are a view with
        # negative strides, which torch does not take.
        if decoded.format.name == pixel_format or self.quarter_turns:
            pixels = pixels.copy()
        return resized(torch.from_numpy(pixels), self.size)

    def __iter__(self) -> Iterator[Tensor]:
        """One thread drives the decoder, and a few more convert its colours."""
        with (
            closing(self._decode_and_keep_times()) as decoder,
            closing(mapped_ahead(lambda _: next(decoder, None), repeat(None), 1)) as read_ahead,
        ):
            decoded = takewhile(lambda frame: frame is not None, read_ahead)
            yield from mapped_ahead(self._as_upright_frame, decoded, CONVERTERS)
