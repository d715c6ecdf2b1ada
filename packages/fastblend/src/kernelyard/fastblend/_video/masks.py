"""Masks, which say where a frame may change."""

from collections.abc import Iterator
from itertools import repeat

import torch
from torch import Tensor

from .._frames import Frames, Picture, as_frame, frames_of, require_size, uploaded


class Masks:
    """One mask for all frames, or one for each."""

    def __init__(self, given: Picture | Frames | None) -> None:
        shape = list(getattr(given, "shape", ()))
        single = (
            hasattr(given, "getbands") or len(shape) == 2 or (len(shape) == 3 and shape[2] == 1)
        )
        self._masks: Iterator[Tensor] | None = None
        if given is not None:
            self._masks = repeat(as_frame("mask", given)) if single else frames_of("mask", given)

    def skipped(self, shape: torch.Size) -> torch.Size:
        """For a frame that another process makes."""
        if self._masks is not None:
            next(self._masks, None)
        return shape

    def applied(self, changed: Tensor, unchanged: Tensor) -> Tensor:
        """The next frame, rounded to uint8."""
        if self._masks is not None:
            mask = next(self._masks, None)
            if mask is None:
                raise ValueError("mask: expected one picture, or as many as there are frames")
            require_size("mask", mask, changed)
            if unchanged.shape[2] not in (1, changed.shape[2]):
                raise ValueError(
                    "mask: the guide can show through only if it has the keys' channels"
                )
            share = uploaded(mask[..., :1], changed.device) / 255
            changed = torch.lerp(unchanged.float(), changed, share)
        return changed.round().clamp_(0, 255).to(torch.uint8, memory_format=torch.contiguous_format)
