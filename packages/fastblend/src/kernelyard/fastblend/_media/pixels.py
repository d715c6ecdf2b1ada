"""The pixel formats that frames are read in, and the ways from one to another."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import WHITE


class PixelFormat(NamedTuple):
    has_colour: bool
    has_alpha: bool


# By the number of channels, each of 8 bits. Alpha comes last.
FORMATS = {
    1: PixelFormat(has_colour=False, has_alpha=False),
    2: PixelFormat(has_colour=False, has_alpha=True),
    3: PixelFormat(has_colour=True, has_alpha=False),
    4: PixelFormat(has_colour=True, has_alpha=True),
}


def channel_count(*, has_colour: bool, has_alpha: bool) -> int:
    return (3 if has_colour else 1) + (1 if has_alpha else 0)


def with_channels(frame: Tensor, channels: int) -> Tensor:
    """Puts a frame in another of the `FORMATS`. Grey is repeated, and a new alpha is opaque."""
    if frame.shape[2] == channels:
        return frame
    given, wanted = FORMATS[frame.shape[2]], FORMATS[channels]
    if not wanted.has_colour:
        parts = [frame[..., :1]]
    elif given.has_colour:
        parts = [frame[..., :3]]
    else:
        parts = [frame[..., :1].expand(-1, -1, 3)]
    if wanted.has_alpha:
        parts.append(frame[..., -1:] if given.has_alpha else torch.full_like(frame[..., :1], WHITE))
    return torch.cat(parts, 2)


def in_colour(frame: Tensor) -> Tensor:
    """RGB, or RGBA if the frame has alpha."""
    has_alpha = FORMATS[frame.shape[2]].has_alpha
    return with_channels(frame, channel_count(has_colour=True, has_alpha=has_alpha))
