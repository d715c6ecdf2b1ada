"""Colour and alpha. The channels of a picture are grey, grey and alpha, RGB, or RGBA.

Frames hold straight alpha. Whatever averages them works on premultiplied levels.
"""

import torch
from torch import Tensor

from ._frames import UINT16_PER_LEVEL, WHITE, as_levels, from_levels

_LUMA = (0.2126, 0.7152, 0.0722)  # BT.709
# A clear pixel still counts this many levels, so that its colour is kept where no other is near.
_LEAST_ALPHA = 2**-10
# Resizing leaves an opaque alpha in floats a little under white, by less than 16 bits can show.
_LEAST_OPAQUE = WHITE - 0.5 / UINT16_PER_LEVEL


def has_colour(channels: int) -> bool:
    return channels >= 3


def has_alpha(channels: int) -> bool:
    return channels in (2, 4)


def colour_count(channels: int) -> int:
    """How many of the channels are not alpha."""
    return channels - has_alpha(channels)


def channel_count(*, has_colour: bool, has_alpha: bool) -> int:
    return (3 if has_colour else 1) + (1 if has_alpha else 0)


def is_transparent(frame: Tensor) -> bool:
    """Whether a deep frame has alpha, and uses it."""
    return has_alpha(frame.shape[2]) and bool(as_levels(frame[..., -1]).min() < _LEAST_OPAQUE)


def levels_with_channels(levels: Tensor, channels: int) -> Tensor:
    """Puts levels [..., C] in other channels. Grey is repeated, and a new alpha is opaque."""
    given = levels.shape[-1]
    if given == channels:
        return levels
    colours = levels[..., : colour_count(given)]
    if has_colour(given) and not has_colour(channels):
        colours = torch.stack([colours[..., n] * part for n, part in enumerate(_LUMA)]).sum(0)[
            ..., None
        ]
    colours = colours.expand(*levels.shape[:-1], colour_count(channels))
    if not has_alpha(channels):
        return colours
    alpha = levels[..., -1:] if has_alpha(given) else torch.full_like(levels[..., :1], WHITE)
    return torch.cat([colours, alpha], -1)


def with_channels(frame: Tensor, channels: int) -> Tensor:
    """`levels_with_channels` for a deep frame."""
    if frame.shape[2] == channels:
        return frame
    return from_levels(levels_with_channels(as_levels(frame), channels), frame.dtype)


def _coverage(levels: Tensor) -> Tensor:
    return (levels[..., -1:].clamp(0, WHITE) + _LEAST_ALPHA) / (WHITE + _LEAST_ALPHA)


def premultiplied(levels: Tensor) -> Tensor:
    return torch.cat([levels[..., :-1] * _coverage(levels), levels[..., -1:]], -1)


def straight(levels: Tensor) -> Tensor:
    """Undoes `premultiplied`."""
    return torch.cat([levels[..., :-1] / _coverage(levels), levels[..., -1:]], -1)


def laid_over(layer: Tensor, behind: Tensor) -> Tensor:
    """The colours of a layer with straight alpha, over what is behind it. Both are levels."""
    channels = 3 if has_colour(layer.shape[-1]) or has_colour(behind.shape[-1]) else 1
    front, back = (levels_with_channels(each, channels) for each in (layer, behind))
    return torch.lerp(back, front, layer[..., -1:].clamp(0, WHITE) / WHITE)
