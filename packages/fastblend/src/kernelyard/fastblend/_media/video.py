"""Video files as clips, decoded ahead on threads of their own."""

from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from functools import cached_property
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any

import av
import torch
from torch import Tensor

from .._frames import FRAME_DTYPE
from .._runtime.programs.decoding import Storage
from .._runtime.programs.video_reader import VideoReader
from .source import MAX_PIXELS, Clip, Size, require_size_in_limits
from .threads import CONVERTERS, mapped_ahead
from .timing import DEFAULT_RATE, FrameTime


class Video(Clip):
    """A file's first video stream. `reader` tells how its frames are stored."""

    reader: VideoReader
    rate: Fraction

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self.reader = reader = VideoReader(path, max_pixels=MAX_PIXELS, threads=CONVERTERS)
        self.size = Size(reader.height, reader.width)
        require_size_in_limits(path, self.size)
        self.channels = reader.channels
        self.count = reader.stated_count
        self.rate = reader.rate or DEFAULT_RATE
        self.time_base = reader.time_base
        self.times = []
        self.start = (reader.first_frame.pts or 0) * self.time_base
        self.storage = Storage("video", max(8, reader.bits))

    def seconds(self) -> list[Fraction]:
        return self._seconds

    @cached_property
    def _seconds(self) -> list[Fraction]:
        if ticks := self.reader.starts():
            starts = [(tick - ticks[0]) * self.time_base for tick in ticks]
        else:
            count = self.count or sum(1 for _ in self.reader.decode())
            starts = [number / self.rate for number in range(count)]
        return [*starts, starts[-1] + 1 / self.rate]

    def _decode_and_keep_times(self) -> Generator[av.VideoFrame, None, None]:
        with closing(self.reader.decode()) as frames:
            for number, frame in enumerate(frames):
                # The encoder's thread reads the times, so a second reading must not clear them.
                self.times[number : number + 1] = [FrameTime(frame.pts, frame.duration)]
                yield frame

    def _as_frame(self, decoded: Any) -> Tensor:
        pixels = self.reader.pixels_of(decoded, deep=self.dtype != FRAME_DTYPE)
        return self._as_given(torch.from_numpy(pixels))

    def __iter__(self) -> Iterator[Tensor]:
        """One thread drives the decoder, and a few more convert its colours."""
        with (
            closing(self._decode_and_keep_times()) as decoder,
            closing(mapped_ahead(lambda _: next(decoder, None), repeat(None), 1)) as read_ahead,
        ):
            decoded = takewhile(lambda frame: frame is not None, read_ahead)
            yield from mapped_ahead(self._as_frame, decoded, CONVERTERS)
