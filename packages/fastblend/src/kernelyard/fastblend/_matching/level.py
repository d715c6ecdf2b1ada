"""One level of a pyramid: its images, its field, and the kernels that work on them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._limits import MAX_MOVES, PACKED_CHANNELS
from .._plugin import native
from .._runtime import Kernel

NEIGHBOUR, RANDOM, TRACK, GIVEN = range(4)  # Move::Kind in matching.h

Move = tuple[int, int, int]


class Pictures(NamedTuple):
    """Each [B, H, W, C]; all uint8 with at most four channels, or all float32."""

    source_guide: Tensor
    target_guide: Tensor
    source_style: Tensor


class Level:
    """Nothing here waits for the device. Fields are int16."""

    def __init__(self, pictures: Pictures, height: int, width: int, largest_patch: int) -> None:
        guide, target_guide, style = pictures
        self.guide_channels, self.style_channels = guide.shape[3], style.shape[3]
        packed, pad = guide.dtype == torch.uint8, largest_patch // 2
        self._first_style = PACKED_CHANNELS if packed else self.guide_channels
        channels = 2 * PACKED_CHANNELS if packed else self.guide_channels + self.style_channels
        self._shape = guide.shape[0], height, width
        self._sizes = height, width, pad, self._first_style
        self.patch = largest_patch

        padded = guide.shape[0], height + 2 * pad, width + 2 * pad, channels
        self.source, self.target = guide.new_empty(padded), guide.new_empty(padded)
        self._run(_C.shrink, guide, style, self.source)
        self._run(_C.shrink, target_guide, None, self.target)
        self.field = guide.new_empty((*self._shape, 2), dtype=torch.int16)
        self.errors = guide.new_empty(self._shape, dtype=torch.float32)
        self._spare = torch.empty_like(self.field)

    def _run(self, kernel: Kernel, *arguments: object) -> None:
        native.run(kernel, self.source, (*self._sizes, self.patch), *arguments)

    def start(
        self, coarse: Tensor | None, *, random: bool = False, stretch: bool = False, seed: int = 0
    ) -> None:
        self._run(_C.start, coarse, random, stretch, seed, self.field)

    def vote(self, field: Tensor, mean: bool) -> None:
        """Sets the target's style to the source's, remapped, or to the batch's mean of that."""
        self._run(_C.vote, self.source, field, self.target)
        if mean:
            styles = self.target[..., self._first_style :]
            average = styles.mean(0, dtype=torch.float32)
            styles.copy_(average if styles.is_floating_point() else average.round_())

    def improve(
        self, moves: Sequence[Move], weight: float, *, rescore: bool = False,
        pairwise: bool = False, given: Tensor | None = None,
    ) -> None:  # fmt: skip
        for first in range(0, max(len(moves), 1), MAX_MOVES):
            options = moves[first : first + MAX_MOVES], rescore and not first, pairwise, weight
            images = self.source, self.target
            self._run(_C.improve, *images, self.field, given, *options, self.errors, self._spare)
            self.field, self._spare = self._spare, self.field

    def propose(self, move: Move) -> Tensor:
        """A move's candidates, unscored."""
        result, images = torch.empty_like(self.field), (self.source, self.target)
        self._run(_C.improve, *images, self.field, None, [move], False, False, 0, None, result)
        return result

    def blend(self, guide_weight: float | None) -> tuple[Tensor, Tensor]:
        """The remapped style, and how far each pixel of it is to be trusted. Given the weight
        behind its errors, better matches count for more."""
        style = self.errors.new_empty((*self._shape, self.style_channels))
        trust, errors, scales = torch.empty_like(self.errors), None, (0.0, 0.0)
        if guide_weight is not None:
            terms = self.patch**2 * (guide_weight * self.guide_channels + self.style_channels)
            errors, scales = self.errors, (1 / terms, 1 / self.guide_channels)
        self._run(_C.blend, self.source, self.target, self.field, errors, *scales, style, trust)
        return style, trust
