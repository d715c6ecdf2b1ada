"""The order in which PatchMatch tries its candidates: our quick search, and FastBlend's."""

import math
import random
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from torch import Tensor

from .._ops.matching import GIVEN_MOVE, Move, neighbour_move, random_move, tracking_move
from .._settings import Settings, patch_sizes
from .level import Blended, Level
from .pictures import Pictures

StyleTerm = Literal["own", "mean", "pairwise"]

NEIGHBOUR_MOVES = (
    neighbour_move(1, 0),
    neighbour_move(0, 1),
    neighbour_move(-1, 0),
    neighbour_move(0, -1),
)

# After each vote, the quick search makes a few passes. Each tries the four neighbours' matches
# and then some random steps.
_QUICK_PASSES = 3
_QUICK_RANGES = (4, 2, 1)  # of the random steps, in pixels
_COARSEST_RANGES = (16, 8, *_QUICK_RANGES)  # the coarsest level has to find the motion
_TRACKING_PASS = 1  # the pass that also tries other items' matches
_QUICK_LEAST_SIDE = 13  # gives the pyramid that FastBlend has with its defaults


def level_sizes(size: Sequence[int], least_side: int) -> list[tuple[int, int]]:
    """The height and width of each level, from the coarsest up to `size`.

    The coarsest level's shorter side is at least twice `least_side`, if the image is that large.
    """
    height, width = size
    levels = max(1, (min(height, width) // least_side).bit_length() - 1)
    return [(height >> halvings, width >> halvings) for halvings in reversed(range(levels))]


class Search:
    """One run of PatchMatch, with its own stream of random numbers."""

    # Pickles of compat's matchers hold these attributes by name.
    def __init__(self, settings: Settings, style_term: StyleTerm = "own") -> None:
        self.settings = settings
        self.style_term = style_term
        self.random_ranges = [4, 4, 4]  # of the random steps in FastBlend's search
        self._random = random.Random(settings.seed)

    def through_pyramid(
        self, pictures: Pictures, *, most_thorough_pixels: float = math.inf
    ) -> Level:
        """Searches each level from the coarsest up, and returns the full-size one.

        On a level of more than `most_thorough_pixels`, the quick search halves its iterations.
        """
        quick = self.settings.search == "quick"
        start_at_random = self.settings.initialize == "random"
        largest_patch = patch_sizes(self.settings)[0]
        least_side = max(_QUICK_LEAST_SIDE, largest_patch) if quick else largest_patch
        coarse_field = None
        for height, width in level_sizes(pictures.source_guide.shape[1:3], least_side):
            level = Level(pictures, height, width, largest_patch)
            level.start(coarse_field, random=start_at_random, stretch=not quick, seed=self._seed())
            if quick:
                ranges = _COARSEST_RANGES if coarse_field is None else _QUICK_RANGES
                is_brief = coarse_field is not None and height * width > most_thorough_pixels
                iterations = self.settings.iterations
                self._refine_quickly(
                    level, ranges, math.ceil(iterations / 2) if is_brief else iterations
                )
            else:
                self.refine_as_fastblend(level)
            coarse_field = level.field
        return level

    def blend(self, level: Level) -> Blended:
        """Takes the last vote, of the kind that the settings ask for."""
        if self.settings.vote == "sharp":
            return level.blend(self.settings.guide_weight)
        return level.blend()

    def refine_from_two(self, level: Level, other_field: Tensor) -> None:
        """Starts from the better of each pixel's two matches: the level's own, and another."""
        level.vote(level.field, batch_mean=False)
        self._improve(level, [GIVEN_MOVE], rescore=True, given=other_field)
        self._refine_quickly(level, _QUICK_RANGES, iterations=1)

    def _refine_quickly(self, level: Level, ranges: Sequence[int], iterations: int) -> None:
        """All the moves of a pass share one kernel."""
        for _ in range(iterations):
            level.vote(level.field, batch_mean=self.style_term == "mean")
            for number in range(_QUICK_PASSES):
                moves = [*NEIGHBOUR_MOVES, *self._random_moves(ranges)]
                if number == _TRACKING_PASS:
                    moves += self._tracking_moves()
                self._improve(level, moves, rescore=number == 0)

    def refine_as_fastblend(self, level: Level) -> None:
        """Narrows the patch at each iteration. A move sees the field as the last one left it."""
        for patch_size in patch_sizes(self.settings):
            level.set_patch_size(patch_size)
            level.vote(level.field, batch_mean=self.style_term == "mean")
            if self.style_term == "mean":
                self._improve(level, [], rescore=True)
                for move in chain.from_iterable(self._stages()):
                    self._offer(level, level.propose(move))
            else:
                for number, moves in enumerate(self._stages()):
                    self._improve(level, moves, rescore=number == 0)

    def _stages(self) -> list[list[Move]]:
        """The moves of one of FastBlend's iterations, in groups that can share a kernel."""
        stages = [[move] for move in self._random.sample(NEIGHBOUR_MOVES, len(NEIGHBOUR_MOVES))]
        # Random steps read no other pixel, so they need not wait for the move before them.
        stages[-1] += self._random_moves(self.random_ranges)
        return stages + [[move] for move in self._tracking_moves()]

    def _offer(self, level: Level, candidates: Tensor) -> None:
        """Tries a whole field of candidates. A mean style is first voted from them."""
        if self.style_term == "mean":
            level.vote(candidates, batch_mean=True)
        self._improve(level, [GIVEN_MOVE], given=candidates)

    def _improve(
        self, level: Level, moves: list[Move], *, rescore: bool = False, given: Tensor | None = None
    ) -> None:
        pairwise = self.style_term == "pairwise"
        level.improve(
            moves, self.settings.guide_weight, rescore=rescore, pairwise=pairwise, given=given
        )

    def _seed(self) -> int:
        return self._random.getrandbits(31)

    def _random_moves(self, ranges: Sequence[int]) -> list[Move]:
        return [random_move(reach, self._seed()) for reach in ranges]

    def _tracking_moves(self) -> list[Move]:
        moves = []
        for distance in range(1, self.settings.tracking + 1):
            moves += [tracking_move(distance), tracking_move(-distance)]
        return moves
