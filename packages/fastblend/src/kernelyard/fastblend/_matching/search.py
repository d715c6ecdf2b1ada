"""The order in which PatchMatch tries its candidates."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Literal

from torch import Tensor

from .._settings import Settings
from .level import GIVEN, NEIGHBOUR, RANDOM, TRACK, Level, Move, Pictures

StyleTerm = Literal["own", "mean", "pairwise"]

DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))
# The quick search: its pyramid is that of FastBlend's defaults, and after each vote it makes a few
# passes, each over the four neighbours' matches and then random steps of these ranges.
_QUICK_SIDE, _QUICK_PASSES, _QUICK_RANGES = 13, 3, (4, 2, 1)
_FAR_RANGES = (16, 8)  # before those, at the coarsest level, which has to find the motion


def level_sizes(size: Sequence[int], least_side: int) -> list[tuple[int, int]]:
    """From the coarsest, whose shorter side is at least twice `least_side` if the image allows."""
    height, width = size
    levels = max(1, (min(height, width) // least_side).bit_length() - 1)
    return [(height >> n, width >> n) for n in reversed(range(levels))]


class Search:
    """One run, with its own stream of random numbers."""

    def __init__(self, settings: Settings, style_term: StyleTerm = "own") -> None:
        self.settings, self.style_term = settings, style_term
        self.random_ranges = [4, 4, 4]  # of FastBlend's random search
        self._random = random.Random(settings.seed)

    def through_pyramid(self, pictures: Pictures) -> Level:
        settings, field = self.settings, None
        widest = settings._patches()[0]
        quick = settings.search == "quick"
        least_side = max(_QUICK_SIDE, widest) if quick else widest
        for size in level_sizes(pictures.source_guide.shape[1:3], least_side):
            level = Level(pictures, *size, widest)
            scattered = settings.initialize == "random"
            level.start(field, random=scattered, stretch=not quick, seed=self._seed())
            self._quickly(level, field is None) if quick else self.as_fastblend(level)
            field = level.field
        return level

    def blend(self, level: Level) -> tuple[Tensor, Tensor]:
        return level.blend(self.settings.guide_weight if self.settings.vote == "sharp" else None)

    def _quickly(self, level: Level, coarsest: bool) -> None:
        ranges = _FAR_RANGES * coarsest + _QUICK_RANGES
        for _ in range(self.settings.iterations):
            level.vote(level.field, self.style_term == "mean")
            for number in range(_QUICK_PASSES):
                moves = [(NEIGHBOUR, *direction) for direction in DIRECTIONS]
                moves += [(RANDOM, reach, self._seed()) for reach in ranges]
                moves += self._tracking_moves() if number == 1 else ()
                self._improve(level, moves, rescore=not number)

    def as_fastblend(self, level: Level) -> None:
        """Each candidate sees the whole field as the one before left it."""
        for level.patch in self.settings._patches():
            level.vote(level.field, self.style_term == "mean")
            if self.style_term == "mean":
                self._improve(level, [], rescore=True)
                for move in chain.from_iterable(self._stages()):
                    self._offer(level, level.propose(move))
            else:
                for number, moves in enumerate(self._stages()):
                    self._improve(level, moves, rescore=not number)

    def _stages(self) -> list[list[Move]]:
        """Random steps read no other pixel, so they share a kernel with the move before them."""
        stages = [[(NEIGHBOUR, *direction)] for direction in self._random.sample(DIRECTIONS, 4)]
        stages[-1] += [(RANDOM, reach, self._seed()) for reach in self.random_ranges]
        return stages + [[move] for move in self._tracking_moves()]

    def _offer(self, level: Level, candidates: Tensor) -> None:
        if self.style_term == "mean":
            level.vote(candidates, mean=True)
        self._improve(level, [(GIVEN, 0, 0)], given=candidates)

    def _improve(
        self, level: Level, moves: list[Move], rescore: bool = False, given: Tensor | None = None
    ) -> None:
        pairwise, weight = self.style_term == "pairwise", self.settings.guide_weight
        level.improve(moves, weight, rescore=rescore, pairwise=pairwise, given=given)

    def _seed(self) -> int:
        return self._random.getrandbits(31)

    def _tracking_moves(self) -> Iterator[Move]:
        for distance in range(1, self.settings.tracking + 1):
            yield from ((TRACK, distance, 0), (TRACK, -distance, 0))
