"""Sharing a video among processes, which take ranges of its frames in turn."""

from collections.abc import Iterator
from itertools import islice
from typing import cast

import torch
from torch import Tensor

from .._runtime import Ranks

# Longer ranges repeat less of their neighbours' matching, but are held in memory.
FRAMES_IN_RANGE = 64

FrameOrShape = Tensor | torch.Size  # a frame, or the shape of one that another process makes


def _owner(ranks: Ranks, number: int) -> int:
    return number // FRAMES_IN_RANGE % ranks.count


def owns(ranks: Ranks, number: int) -> bool:
    """Whether this process makes the frame with this number in the whole video."""
    return _owner(ranks, number) == ranks.rank


def exchange(
    results: Iterator[FrameOrShape], ranks: Ranks, device: torch.device, dtype: torch.dtype
) -> Iterator[Tensor]:
    """Yields every frame in every process. They exchange once each has made one range."""
    if ranks.count == 1:  # this process makes them all
        yield from cast("Iterator[Tensor]", results)
        return
    while held := list(islice(results, FRAMES_IN_RANGE * ranks.count)):
        shapes = [each.shape if isinstance(each, Tensor) else each for each in held]
        ranks.require_same(guide=shapes)
        for number, frame in enumerate(held):
            if not isinstance(frame, Tensor):
                frame = torch.empty(frame, dtype=dtype, device=device)
            # As bytes, because the back ends do not take uint16.
            ranks.send_to_all(frame.view(torch.uint8), _owner(ranks, number))
            yield frame
    ranks.require_same(guide=[])  # raises if another process has more frames
