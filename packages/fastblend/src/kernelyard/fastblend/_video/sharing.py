"""Sharing a video among processes, which take ranges of its frames in turn."""

from collections.abc import Iterator
from itertools import islice
from typing import cast

import torch
from torch import Tensor

from .._runtime import Ranks

# Longer ranges repeat less of their neighbours' matching, but are held in memory.
_RANGE = 64

Result = Tensor | torch.Size  # a frame, or the shape of one that another process makes


def owns(ranks: Ranks, start: int, frame: int = 0) -> bool:
    """Whether this process makes the frame that comes so many after `start`."""
    return (start + frame) // _RANGE % ranks.count == ranks.rank


def exchanged(results: Iterator[Result], ranks: Ranks, device: torch.device) -> Iterator[Tensor]:
    """Every process gets every frame."""
    if ranks.count == 1:  # it owns them all
        yield from cast("Iterator[Tensor]", results)
        return
    while held := list(islice(results, _RANGE * ranks.count)):
        ranks.require_same(guide=[x.shape if isinstance(x, Tensor) else x for x in held])
        for number, frame in enumerate(held):
            if not isinstance(frame, Tensor):
                frame = torch.empty(frame, dtype=torch.uint8, device=device)
            ranks.send_to_all(frame, number // _RANGE)
            yield frame
    ranks.require_same(guide=[])
