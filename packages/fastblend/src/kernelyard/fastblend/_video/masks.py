"""Masks, which are white where a frame may change."""

from collections.abc import Iterator
from itertools import repeat

import torch
from torch import Tensor

from .._frames import (
    Frames,
    Picture,
    as_fractions,
    as_frame,
    frames_of,
    is_pil_image,
    require_guides_size,
    round_to_frame,
    uploaded,
)


def _is_one_picture(mask: Picture | Frames) -> bool:
    """[H, W] and [H, W, 1] are one mask. Any other array is a mask for each frame."""
    shape = tuple(getattr(mask, "shape", ()))
    return is_pil_image(mask) or len(shape) == 2 or (len(shape) == 3 and shape[2] == 1)


class Masks:
    """No mask, one for all frames, or one for each. Every frame takes one `apply` or `skip`."""

    def __init__(self, mask: Picture | Frames | None) -> None:
        self._masks: Iterator[Tensor] | None
        if mask is None:
            self._masks = None
        elif _is_one_picture(mask):
            self._masks = repeat(as_frame("mask", mask))
        else:
            self._masks = frames_of("mask", mask)

    def skip(self) -> None:
        """Passes over the mask of a frame that another process makes."""
        if self._masks is not None:
            next(self._masks, None)

    def apply(self, changed: Tensor, unchanged: Tensor) -> Tensor:
        """Returns the next finished frame: `changed`, with `unchanged` where the mask is black."""
        if self._masks is None:
            return round_to_frame(changed)
        mask = next(self._masks, None)
        if mask is None:
            raise ValueError("mask: expected one picture, or as many as there are frames")
        require_guides_size("mask", mask, changed)
        if unchanged.shape[2] not in (1, changed.shape[2]):
            raise ValueError("mask: the guide can show through only if it has the keys' channels")
        share = as_fractions(uploaded(mask[..., :1], changed.device))
        return round_to_frame(torch.lerp(unchanged.float(), changed, share))
