"""Pulling styles from frame to frame, as many pairs at once as memory allows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from .._limits import PACKED_CHANNELS
from .._settings import Settings
from .level import Pictures
from .search import Search, StyleTerm

_BATCH_PIXELS, _MAX_BATCH = 2**24, 64  # about 1 GiB


class Pair(NamedTuple):
    """Each [H, W, C]."""

    source_guide: Tensor
    target_guide: Tensor
    source_style: Tensor
    weight: int = 1


def alike(*pictures: Tensor) -> Pictures:
    """In 8 bits if they all can be, and otherwise in float32."""
    if all(x.dtype == torch.uint8 and x.shape[3] <= PACKED_CHANNELS for x in pictures):
        return Pictures(*pictures)
    return Pictures(*(x.float() for x in pictures))


class Puller(NamedTuple):
    settings: Settings
    style_term: StyleTerm = "own"
    batch_size: int | None = None

    def most_pairs(self, frame: Tensor) -> int:
        fitting = _BATCH_PIXELS // (frame.shape[0] * frame.shape[1])
        return self.batch_size or max(1, min(fitting, _MAX_BATCH))

    def pull(self, pairs: Sequence[Pair]) -> tuple[Tensor, Tensor]:
        """One batch: the remapped styles, and how far each pixel of them is to be trusted."""
        search = Search(self.settings, self.style_term)
        pictures = alike(*(torch.stack(part) for part in list(zip(*pairs, strict=True))[:3]))
        return search.blend(search.through_pyramid(pictures))

    def sums(self, groups: Iterable[list[Pair]]) -> Iterator[Tensor | int]:
        """The weighted sum of each group's remapped styles. Groups never share a mean style."""
        for run in ([group] for group in groups) if self.style_term == "mean" else [list(groups)]:
            parts = groupby(self._partial_sums(run), lambda part: part[0])
            for group in run:
                yield sum(total for _, total in next(parts)[1]) if group else 0

    def _partial_sums(self, groups: list[list[Pair]]) -> Iterator[tuple[int, Tensor]]:
        pairs = [pair for group in groups for pair in group]
        owners = [number for number, group in enumerate(groups) for _ in group]
        if not pairs:
            return
        size = self.most_pairs(pairs[0].source_guide)
        if self.batch_size is None and self.style_term == "mean":  # no batch's mean is of too few
            size = math.ceil(len(pairs) / math.ceil(len(pairs) / size))
        for first in range(0, len(pairs), size):
            batch = pairs[first : first + size]
            styles = self.pull(batch)[0]
            for number, pair in enumerate(batch):
                if pair.weight != 1:
                    styles[number].mul_(pair.weight)
            for owner, members in groupby(owners[first : first + size]):
                count = len(list(members))
                yield owner, styles[:count].sum(0)
                styles = styles[count:]
            del styles  # before the next batch takes its memory
