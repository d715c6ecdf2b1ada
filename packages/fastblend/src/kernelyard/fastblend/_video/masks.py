"""Masks, which are white or opaque where a frame may change."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat, takewhile

import torch
from torch import Tensor

from .._channels import (
    colour_count,
    has_alpha,
    is_transparent,
    levels_with_channels,
    premultiplied,
    straight,
)
from .._frames import (
    WHITE,
    Frames,
    Picture,
    as_deep_frame,
    as_levels,
    frames_of,
    is_in_memory,
    is_pil_image,
    resized,
)
from .._settings import require_flag
from .._transfers import uploaded


def _is_one_picture(mask: Picture | Frames, size: Sequence[int]) -> bool:
    """Three axes are [n, H, W] if the last two are the frames', and else one picture."""
    shape = tuple(getattr(mask, "shape", ()))
    if len(shape) == 3:
        return shape[2] == 1 or (shape[2] <= 4 and shape[1:] != tuple(size))
    return is_pil_image(mask) or len(shape) == 2


def _uses_alpha(masks: Iterator[Tensor]) -> bool:
    return any(map(is_transparent, takewhile(lambda mask: has_alpha(mask.shape[2]), masks)))


def _shares(clip: Frames) -> Iterator[Tensor]:
    """Each mask's first channel or, if the clip is transparent anywhere, its alpha.

    A stream cannot be read ahead, so it goes by alpha only from its first transparent mask on.
    """
    is_stream = not is_in_memory(clip)
    by_alpha = not is_stream and _uses_alpha(frames_of("mask", clip))
    for mask in frames_of("mask", clip):
        by_alpha = by_alpha or (is_stream and is_transparent(mask))
        yield mask[..., -1:] if by_alpha else mask[..., :1]


class Masks:
    """No mask, one for all frames, or one for each. After `start`, a frame takes `apply` or `skip`.

    Args:
        as_alpha: whether the mask makes frames clear, in place of leaving them unchanged.
    """

    def __init__(self, mask: Picture | Frames | None, *, as_alpha: bool = False) -> None:
        require_flag("mask_as_alpha", as_alpha)
        if as_alpha and mask is None:
            raise ValueError("mask_as_alpha: expected a mask too")
        self.is_given = mask is not None
        self.as_alpha = as_alpha
        self._given = mask
        self._masks: Iterator[Tensor] = iter(())
        self._guide_size: Sequence[int] = ()

    def start(self, guide_size: Sequence[int]) -> None:
        self._guide_size = guide_size
        if self._given is None:
            return
        if _is_one_picture(self._given, guide_size):
            masks = _shares([as_deep_frame("mask", self._given)])
        else:
            masks = _shares(self._given)
        # A batch of one is one mask too, as ComfyUI holds it.
        first_two = [each.clone() for each in islice(masks, 2)]
        self._masks = repeat(first_two[0]) if len(first_two) == 1 else chain(first_two, masks)

    def result_channels(self, channels: int) -> int:
        if not self.as_alpha:
            return channels
        if channels > 4:
            raise ValueError(f"mask_as_alpha: expected frames of 1 to 4 channels, got {channels}")
        return colour_count(channels) + 1

    def skip(self) -> None:
        """Passes over the mask of a frame that another process makes."""
        next(self._masks, None)

    def apply(self, changed: Tensor, unchanged: Tensor | None, *, premultiply: bool) -> Tensor:
        """Returns the next frame's levels: `changed`, with `unchanged` where the mask is black.

        Both have the same shape, and straight alpha. With no `unchanged`, the frame is clear there.
        """
        if not self.is_given:
            return changed
        share = self._next_share(changed)
        if self.as_alpha or unchanged is None:
            layer = levels_with_channels(changed, colour_count(changed.shape[2]) + 1)
            return torch.cat([layer[..., :-1], layer[..., -1:] * share], 2)
        if premultiply and has_alpha(changed.shape[2]):
            return straight(torch.lerp(premultiplied(unchanged), premultiplied(changed), share))
        return torch.lerp(unchanged, changed, share)

    def _next_share(self, frame: Tensor) -> Tensor:
        mask = next(self._masks, None)
        if mask is None:
            raise ValueError("mask: expected one picture, or as many as there are frames")
        if list(mask.shape[:2]) not in (list(self._guide_size), list(frame.shape[:2])):
            wanted, got = list(self._guide_size), list(mask.shape[:2])
            raise ValueError(f"mask: expected the guide's size, {wanted}, got {got}")
        levels = as_levels(resized(uploaded(mask, frame.device), frame.shape[:2]))
        return levels.div_(WHITE).clamp_(0, 1)
