"""Animated GIF, PNG and WebP, and TIFFs of several pages."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from statistics import median_low

from torch import Tensor

from .._channels import channel_count, is_transparent, with_channels
from .._frames import FRAME_DTYPE
from .._runtime import FileError
from .._runtime.programs.pictures import frames_in, without_decoder_warnings
from .pictures import decoded_frame, upright_size
from .source import MAX_PIXELS, Clip
from .timing import times_between


class Animation(Clip):
    """One picture file of several frames. It has a rate only if it gives its frames times.

    Opening it decodes every frame, since only that shows their times, and whether any pixel is
    transparent: most GIFs use transparency just to leave the last frame's pixels in place.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        milliseconds: list[float] = []
        has_colour = has_alpha = False
        with without_decoder_warnings():
            for number, picture in enumerate(frames_in(path, max_pixels=MAX_PIXELS)):
                size = upright_size(picture)
                if number == 0:
                    self.size, self.storage = size, picture.storage
                elif size != self.size:
                    reason = f"its frame {number} is {size}, but its first is {self.size}"
                    raise FileError(path, reason)
                frame = decoded_frame(picture, deep=False)
                has_colour |= frame.shape[2] >= 3
                has_alpha |= is_transparent(frame)
                milliseconds.append(picture.milliseconds)
        self.count = len(milliseconds)
        self.channels = channel_count(has_colour=has_colour, has_alpha=has_alpha)
        self._set_times(milliseconds)

    def _set_times(self, milliseconds: list[float]) -> None:
        """A frame with no time of its own gets the usual one."""
        stated = [each for each in milliseconds if each >= 1]
        if not stated:
            return
        usual = median_low(stated)
        self.rate = Fraction(1000 / usual).limit_denominator(2**16)
        self.time_base = Fraction(1, 1000)
        ends = accumulate(each if each >= 1 else usual for each in milliseconds)
        self.times = times_between([0, *map(round, ends)])

    def seconds(self) -> list[Fraction]:
        durations = (duration or 0 for _, duration in self.times)
        return [tick * self.time_base for tick in accumulate(durations, initial=0)]

    def __iter__(self) -> Iterator[Tensor]:
        for picture in frames_in(self.path, max_pixels=MAX_PIXELS):
            frame = decoded_frame(picture, deep=self.dtype != FRAME_DTYPE)
            yield self._as_given(with_channels(frame, self.channels))
