"""Opening clips, and reading two of them together."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import zip_longest
from pathlib import Path

from torch import Tensor

from .pictures import SUFFIXES, Folder
from .source import Clip, MediaError, note
from .video import Video

__all__ = ["Clip", "as_rate", "in_step", "open_clip"]


def open_clip(path: Path) -> Clip:
    if not path.exists():
        raise MediaError(path, "there is no such file or folder")
    return Folder(path) if path.is_dir() or path.suffix.lower() in SUFFIXES else Video(path)


def as_rate(text: str) -> Fraction:
    """From "25", "30000/1001" or "29.97", which is taken to mean the same."""
    try:
        rate = Fraction(text) if len(text) < 30 and "e" not in text.lower() else Fraction(0)
    except (ValueError, ZeroDivisionError):
        rate = Fraction(0)
    if not Fraction(1, 1000) <= rate <= 1000:
        raise ValueError(f"expected a frame rate such as 25 or 30000/1001, got {text!r}")
    broadcast = Fraction(1000 * round(rate), 1001)
    near = rate.denominator != 1 and abs(rate - broadcast) < 0.005
    return broadcast if near else rate.limit_denominator(100_000)


def in_step(guide: Clip, style: Clip) -> tuple[Iterator[Tensor], Iterator[Tensor]]:
    """The frames of each, until the shorter ends. They are to be read in turn, the guide first."""

    def pairs() -> Iterator[tuple[Tensor, Tensor]]:
        for number, (one, other) in enumerate(zip_longest(guide, style)):
            if one is None or other is None:
                shorter, longer = (guide, style) if one is None else (style, guide)
                note(f"{shorter.path} has only {number} frames, so {longer.path} is cut to as many")
                longer.shortened = True
                return
            yield one, other

    # `tee` would keep a block of 57 frames.
    styles: list[Tensor] = []

    def guides() -> Iterator[Tensor]:
        for one, other in pairs():
            styles.append(other)
            yield one

    def partners() -> Iterator[Tensor]:
        while styles:
            yield styles.pop(0)

    return guides(), partners()
