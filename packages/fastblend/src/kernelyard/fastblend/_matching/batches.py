"""Remapping styles from frame to frame, as many pairs at once as memory allows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from .._settings import Settings, patch_sizes
from .exposure import gains_between
from .level import Blended, Level
from .pictures import Pictures
from .search import Search, StyleTerm

_BATCH_PIXELS = 2**24  # a search over so many takes about 1 GiB
_MAX_BATCH = 64
# A larger level only sharpens the matches of the one below, and half the iterations do that.
_MOST_THOROUGH_PIXELS = 2**20


class Pair(NamedTuple):
    """A source frame whose style is to be remapped to a target. The tensors are [H, W, C]."""

    source_guide: Tensor
    target_guide: Tensor
    source_style: Tensor
    weight: int = 1  # in a sum of remapped styles
    exposures: tuple[Tensor, Tensor] | None = None  # the source's and the target's; see `exposure`


class BatchMatcher(NamedTuple):
    """Matches pairs of frames in batches."""

    settings: Settings
    style_term: StyleTerm = "own"
    batch_size: int | None = None  # by default, as many pairs as memory allows

    def most_pairs(self, frame: Tensor) -> int:
        """How many pairs of this frame's size go in one batch."""
        if self.batch_size is not None:
            return self.batch_size
        height, width, _ = frame.shape
        return max(1, min(_BATCH_PIXELS // (height * width), _MAX_BATCH))

    def remap(self, pairs: Sequence[Pair]) -> Blended:
        """Matches the pairs as one batch, and remaps their styles. Weights are not applied."""
        return Search(self.settings).blend(self.match(pairs))

    def match(self, pairs: Sequence[Pair]) -> Level:
        """Matches the pairs as one batch."""
        pictures = Pictures.for_8_bit_search(
            torch.stack([pair.source_guide for pair in pairs]),
            torch.stack([pair.target_guide for pair in pairs]),
            torch.stack([pair.source_style for pair in pairs]),
            patch_sizes(self.settings)[0],
        )
        if exposures := [pair.exposures for pair in pairs if pair.exposures]:
            of_sources, of_targets = (torch.stack(side) for side in zip(*exposures, strict=True))
            pictures = pictures._replace(gains=gains_between(of_sources, of_targets))
        search = Search(self.settings, self.style_term)
        return search.through_pyramid(pictures, most_thorough_pixels=_MOST_THOROUGH_PIXELS)

    def weighted_sums(self, groups: Iterable[list[Pair]]) -> Iterator[Tensor | int]:
        """Yields the weighted sum of each group's remapped styles, or 0 for an empty group."""
        if self.style_term == "mean":  # a batch has one mean style, so it must not mix groups
            for group in groups:
                yield from self._sums_in_shared_batches([group])
        else:
            yield from self._sums_in_shared_batches(list(groups))

    def _sums_in_shared_batches(self, groups: list[list[Pair]]) -> Iterator[Tensor | int]:
        by_group = groupby(self._partial_sums(groups), key=itemgetter(0))
        for group in groups:
            if group:
                _, parts = next(by_group)
                yield sum(part for _, part in parts)
            else:
                yield 0

    def _partial_sums(self, groups: list[list[Pair]]) -> Iterator[tuple[int, Tensor]]:
        """For each group's share of each batch, yields the group's number and that share's sum."""
        pairs = [pair for group in groups for pair in group]
        group_numbers = [number for number, group in enumerate(groups) for _ in group]
        if not pairs:
            return
        size = self.most_pairs(pairs[0].source_guide)
        if self.batch_size is None and self.style_term == "mean":
            # Even batches, or the last one's mean style could be that of very few pairs.
            batch_count = math.ceil(len(pairs) / size)
            size = math.ceil(len(pairs) / batch_count)
        for first in range(0, len(pairs), size):
            batch = pairs[first : first + size]
            styles = self.remap(batch).style
            for item, pair in enumerate(batch):
                if pair.weight != 1:
                    styles[item].mul_(pair.weight)
            for number, members in groupby(group_numbers[first : first + size]):
                count = len(list(members))
                yield number, styles[:count].sum(0)
                styles = styles[count:]
            del styles  # so that the next batch can have its memory
