"""What a video file and a folder of pictures have in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import torch
from torch import Tensor

MAX_PIXELS = 2**26  # of a frame: twice 8K


class MediaError(ValueError):
    """A file that cannot be read or written. The message is one line, and names it."""

    def __init__(self, path: Path, reason: object) -> None:
        reason = getattr(reason, "strerror", None) or reason
        super().__init__(f"{path}: {' '.join(str(reason).split())}")


def note(message: str) -> None:
    """Says what was done about an input that did not fit."""
    warnings.warn(message, stacklevel=3)


def require_size(path: Path, height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS or max(height, width) >= 2**15:
        raise MediaError(
            path, f"it is {width}x{height}; the limits are 32767 a side and 2^26 pixels"
        )


def resized(frame: Tensor, size: tuple[int, int]) -> Tensor:
    if frame.shape[:2] == size:
        return frame
    planes = frame.movedim(2, 0)[None].float()
    planes = torch.nn.functional.interpolate(planes, size, mode="bicubic", antialias=True)
    return planes[0].movedim(0, 2).round().clamp(0, 255).byte().contiguous()


class Clip(ABC):
    """Upright uint8 frames [H, W, C], which can be read any number of times."""

    path: Path
    size: tuple[int, int]  # height and width
    channels: int
    count: int | None  # a video's is only what it claims
    rate: Fraction | None = None
    shortened = False

    @abstractmethod
    def __iter__(self) -> Iterator[Tensor]: ...

    def resize_to(self, other: "Clip") -> None:
        if self.size != other.size:
            (height, width), (high, wide) = self.size, other.size
            note(
                f"{self.path} is resized from {width}x{height} to the {wide}x{high} of {other.path}"
            )
            self.size = other.size
