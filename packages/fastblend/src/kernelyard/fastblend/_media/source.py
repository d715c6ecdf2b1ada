"""What a video file, an animation and a folder of pictures have in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .._frames import FRAME_DTYPE, in_dtype, resized
from .._limits import MAX_SIDE
from .._runtime import FileError
from .._runtime.programs.decoding import Storage
from .fields import fields_apart
from .timing import FrameTime

if TYPE_CHECKING:  # folders of pictures are read without PyAV
    from .._runtime.programs.video_reader import VideoReader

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


class Clip(ABC):
    """Upright frames [H, W, C], which can be read any number of times."""

    path: Path
    files: list[Path]  # all that it reads: the video, or each picture
    size: Size  # that the frames are given in, which `resize_to` may change
    channels: int
    storage: Storage  # how its file holds them
    dtype: torch.dtype = FRAME_DTYPE  # the deepest that they are given in
    splits_fields = False  # whether they are given as `fields_apart` makes them
    reader: "VideoReader | None" = None  # a video's
    count: int | None  # of its frames; a video's is only what it claims
    rate: Fraction | None = None  # frames a second; still pictures have none
    # A clip with a rate also has the seconds in a tick, and the times of the frames read so far.
    time_base: Fraction
    times: list[FrameTime]
    start = Fraction(0)  # the second of its file at which its first frame is shown
    first_index = 0  # that frame's place in its file
    shortened = False  # whether reading stopped early, because a clip beside it ended

    @abstractmethod
    def __iter__(self) -> Iterator[Tensor]: ...

    def seconds(self) -> list[Fraction]:
        """When each frame starts, from the first's start, and then when the last ends.

        Only a clip with a rate has them.
        """
        raise NotImplementedError

    def exact_count(self) -> int:
        """How many frames it has. A video's file is read through for that, but not decoded."""
        return len(self.seconds()) - 1 if self.rate else self.count or 0

    def _as_given(self, frame: Tensor) -> Tensor:
        """Makes a decoded frame what the clip's attributes ask for."""
        if frame.dtype.itemsize > self.dtype.itemsize:
            frame = in_dtype(frame, self.dtype)
        frame = resized(frame, self.size)
        return fields_apart(frame) if self.splits_fields else frame

    def resize_to(self, other: "Clip") -> None:
        """From here on, gives its frames in the other clip's size."""
        if self.size != other.size:
            note(f"{self.path} is resized from {self.size} to the {other.size} of {other.path}")
            self.size = other.size
