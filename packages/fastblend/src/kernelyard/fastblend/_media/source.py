"""What a video file, an animation and a folder of pictures have in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import round_to_frame
from .._limits import MAX_SIDE
from .._runtime import FileError
from .timing import FrameTime

MAX_PIXELS = 2**26  # in a frame of a file: twice 8K


class Size(NamedTuple):
    """In the order of a frame's axes. It prints as people write it, with the width first."""

    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def note(message: str) -> None:
    """Tells the user what was done about an input that did not fit."""
    warnings.warn(message, stacklevel=3)


def require_size_in_limits(path: Path, size: Size) -> None:
    if not 0 < size.height * size.width <= MAX_PIXELS or max(size) > MAX_SIDE:
        raise FileError(path, f"it is {size}; the limits are {MAX_SIDE} a side and 2^26 pixels")


def resized(frame: Tensor, size: Size) -> Tensor:
    if Size(*frame.shape[:2]) == size:
        return frame
    planes = frame.movedim(2, 0)[None].float()
    planes = torch.nn.functional.interpolate(planes, size, mode="bicubic", antialias=True)
    return round_to_frame(planes[0].movedim(0, 2))


class Clip(ABC):
    """Upright frames [H, W, C], which can be read any number of times."""

    path: Path
    files: list[Path]  # all that it reads: the video, or each picture
    size: Size  # that the frames are given in, which `resize_to` may change
    channels: int
    count: int | None  # of its frames; a video's is only what it claims
    rate: Fraction | None = None  # frames a second; still pictures have none
    # A clip with a rate also has the seconds in a tick, and the times of the frames read so far.
    time_base: Fraction
    times: list[FrameTime]
    shortened = False  # whether reading stopped early, because a clip beside it ended

    @abstractmethod
    def __iter__(self) -> Iterator[Tensor]: ...

    def resize_to(self, other: "Clip") -> None:
        """From here on, gives its frames in the other clip's size."""
        if self.size != other.size:
            note(f"{self.path} is resized from {self.size} to the {other.size} of {other.path}")
            self.size = other.size
