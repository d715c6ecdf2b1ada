"""Frame rates, and the time at which each frame of an output is shown."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple, Protocol

DEFAULT_RATE = Fraction(30)  # for pictures, which have none

_LOWEST_RATE = Fraction(1, 1000)
_HIGHEST_RATE = 1000
_LONGEST_RATE_TEXT = 29
_MAX_TICKS_A_SECOND = 10**7
_MILLISECOND = Fraction(1, 1000)


def as_rate(text: str) -> Fraction:
    """Reads a frame rate such as "25" or "30000/1001". "29.97" is taken to mean the latter."""
    refusal = ValueError(f"expected a frame rate such as 25 or 30000/1001, got {text!r}")
    if len(text) > _LONGEST_RATE_TEXT or "e" in text.lower():  # "1e999999999" would take hours
        raise refusal
    try:
        rate = Fraction(text)
    except (ValueError, ZeroDivisionError):
        raise refusal from None
    if not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
        raise refusal
    broadcast_rate = Fraction(1000 * round(rate), 1001)
    if rate.denominator != 1 and abs(rate - broadcast_rate) < 0.005:
        return broadcast_rate
    return rate.limit_denominator(100_000)


class FrameTime(NamedTuple):
    """A decoded frame's time as its file gives it, in ticks. Either part may be missing."""

    start: int | None
    duration: int | None


def times_between(ticks: Sequence[int]) -> list[FrameTime]:
    """The times of frames that start at these ticks. The last tick is where they end."""
    return [FrameTime(start, end - start) for start, end in pairwise(ticks)]


class TimedSource(Protocol):
    """A video that is being read."""

    time_base: Fraction  # the seconds in one of its ticks
    times: list[FrameTime]  # of the frames read so far


class Slots:
    """A sequence of pictures at a steady rate, in which one is held where the next is missing."""

    def __init__(self, slots: Sequence[int], rate: Fraction) -> None:
        self.time_base = 1 / rate
        self.times = times_between([*slots, slots[-1] + 1])


def timecode_after(timecode: str, frames: int, rate: Fraction) -> str | None:
    """The timecode of a later frame, or None if this is no timecode. ";" marks drop-frame."""
    parts = re.fullmatch(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})", timecode)
    if parts is None or round(rate) < 1:
        return None
    hours, minutes, seconds, frame = (int(parts[group]) for group in (1, 2, 3, 5))
    fps, minutes = round(rate), 60 * hours + minutes
    dropped = fps // 15 if parts[4] != ":" else 0  # numbers, in each minute but every tenth
    count = (60 * minutes + seconds) * fps + frame - dropped * (minutes - minutes // 10) + frames
    tens, rest = divmod(count, 600 * fps - 9 * dropped)
    count += dropped * (9 * tens + max(0, rest - dropped) // (60 * fps - dropped))
    seconds, frame = divmod(count, fps)
    return (
        f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{parts[4]}{frame:02}"
    )


class Timeline:
    """Gives an output's frames their times: those of the source's frames, or else a steady rate.

    Attributes:
        time_base: the seconds in one of the output's ticks.
    """

    def __init__(self, rate: Fraction, source: TimedSource | None) -> None:
        self.rate = rate
        self._source = source
        self.time_base = 1 / rate
        if source is not None:
            # A tick that divides both the source's ticks and whole frames, unless it is too fine.
            ticks = math.lcm(source.time_base.denominator, rate.numerator)
            too_fine = ticks > _MAX_TICKS_A_SECOND
            self.time_base = source.time_base if too_fine else Fraction(1, ticks)
        self._usual_duration = max(1, round(1 / (rate * self.time_base)))
        self._count = 0
        self._origin: int | None = None  # the source's first start, which is the output's 0
        self._last_start: int | None = None
        self._end = 0

    @property
    def seconds(self) -> Fraction:
        """When the latest frame ends."""
        return self._end * self.time_base

    def advance(self) -> tuple[int, int]:
        """Returns the next frame's start and duration, in ticks.

        A frame follows straight on from the last if the source has no time for it, or one that
        is no later than the last's.
        """
        start, duration = None, None
        if self._source is not None:
            given = self._source.times[self._count]
            start = self._in_own_ticks(given.start, self._source.time_base)
            duration = self._in_own_ticks(given.duration, self._source.time_base)
        if start is not None:
            if self._origin is None:
                self._origin = start - self._end
            start -= self._origin
        if start is None or (self._last_start is not None and start <= self._last_start):
            start = self._end
        duration = duration or self._usual_duration
        self._count += 1
        self._last_start = start
        self._end = start + duration
        return start, duration

    def _in_own_ticks(self, ticks: int | None, time_base: Fraction) -> int | None:
        if ticks is None:
            return None
        seconds = ticks * time_base
        # Matroska rounds times to milliseconds, so one that near to a whole frame is that frame.
        whole_frames = round(seconds * self.rate) / self.rate
        if abs(seconds - whole_frames) < min(time_base, _MILLISECOND):
            seconds = whole_frames
        return round(seconds / self.time_base)
