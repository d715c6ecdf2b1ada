"""Carrying one key's paint from frame to frame, so that its strokes stay on what they were put on.

Each frame is copied from the key itself, so blur does not build up. What holds it to the frame
before is the temporal guide: the last result, moved along the footage's motion, which the key's
patches have to resemble as well. Only that step goes frame by frame. The motion, and a first match
of each frame to the key, are found for a batch at once.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from .._frames import round_to_frame
from .._matching.batches import BatchMatcher, Pair
from .._matching.exposure import first_exposure, gains_between
from .._matching.level import Blended, Level
from .._matching.motion import Warp, motion_along
from .._matching.pictures import Pictures, joined_guides
from .._matching.search import Search
from .._ops.motion import blur
from .._settings import Settings, beside_weights

_MAX_BATCH = 16  # frames
_TOLERANCE = 10.0  # levels; see `Motion.warp`
# The eye sees a change of broad tone as a pop, so that share of it is held back in each frame.
_TONE_HELD = 0.7
_TONE_RADIUS = 2
_FREE_CHANGE = 2.0  # levels a frame, which are not held back, so that paint does not lag the light


class Key(NamedTuple):
    """A painted frame on the device that does the work. Both tensors are [H, W, C]."""

    guide: Tensor
    style: Tensor  # in 8 bits, or levels; premultiplied if it has alpha


def _grey(style: Tensor) -> Tensor:
    return round_to_frame(style.mean(-1, keepdim=True, dtype=torch.float32))


def _item(blended: Blended, index: int) -> Blended:
    return Blended(blended.style[index : index + 1], blended.trust[index : index + 1])


class Chain:
    """One key's paint, going through consecutive frames in either direction of time.

    Args:
        starts_at_key: whether the first frame is the key's neighbour. If not, it is painted alone.
    """

    def __init__(
        self, key: Key, settings: Settings, *, exposed_channels: int, starts_at_key: bool
    ) -> None:
        self._key = key
        self._settings = settings
        self._exposed_channels = exposed_channels
        self._matcher = BatchMatcher(settings)
        self._weights = [1.0, settings.temporal_weight]
        self._step_settings = replace(
            beside_weights(settings, self._weights), search="quick", tracking=0
        )
        self._source = joined_guides([key.guide, _grey(key.style)], self._weights)[None]
        # The state of the latest frame.
        self._guide = key.guide
        self._exposure = first_exposure(key.guide)
        self._paint = key.style[None].float()
        self._field: Tensor | None = None
        if starts_at_key:
            rows, columns = (
                torch.arange(side, dtype=torch.int16, device=key.guide.device)
                for side in key.guide.shape[:2]
            )
            self._field = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), 2)[None]

    def through(self, guides: Iterable[Tensor]) -> Iterator[Blended]:
        """Yields the paint of each of these frames, as a batch of one."""
        guides = iter(guides)
        while batch := list(islice(guides, min(self._matcher.most_pairs(self._guide), _MAX_BATCH))):
            yield from self._through_batch(batch)

    def _through_batch(self, guides: list[Tensor]) -> Iterator[Blended]:
        pairs = [Pair(self._key.guide, guide, self._key.style) for guide in guides]
        is_steady = self._settings.temporal_weight > 0
        if is_steady or self._exposed_channels:
            motion = motion_along([self._guide, *guides], self._exposed_channels)
            self._guide, keys_exposure, exposures = guides[-1], torch.zeros_like(self._exposure), []
            for index, step in enumerate(motion.exposure_steps):
                self._exposure = self._exposure + step
                exposures.append(self._exposure)
                pairs[index] = pairs[index]._replace(exposures=(keys_exposure, self._exposure))
        level = self._matcher.match(pairs)
        alone, fields = Search(self._settings).blend(level), level.field
        del level
        if not is_steady:
            yield from (_item(alone, index) for index in range(len(guides)))
            return
        warp = motion.warp(self._guide.shape[:2], _TOLERANCE)
        gains = gains_between(keys_exposure, torch.stack(exposures))
        gains = torch.nn.functional.pad(gains, (0, 1), value=1)  # for the temporal guide
        for index, guide in enumerate(guides):
            at = slice(index, index + 1)
            if self._field is None:
                self._paint, self._field = alone.style[at], fields[at]
                yield _item(alone, index)
            else:
                yield self._step(
                    guide, warp.of_frame(index), gains[at], alone.style[at], fields[at]
                )

    def _step(
        self, guide: Tensor, warp: Warp, gains: Tensor, alone: Tensor, field_alone: Tensor
    ) -> Blended:
        """Paints the next frame, given the paint and the field that it would have alone."""
        assert self._field is not None
        moved = warp.moved(self._paint.movedim(3, 1))
        # What has only now come into view has no paint to hold to.
        expected = alone.movedim(3, 1).lerp(moved, warp.confidence)
        target = joined_guides([guide[None], _grey(expected.movedim(1, 3))], self._weights)
        patch_size = self._settings.patch_size
        pictures = Pictures.for_8_bit_search(
            self._source, target, self._key.style[None], patch_size
        )
        height, width, _ = guide.shape
        level = Level(pictures._replace(gains=gains), height, width, patch_size)
        level.field.copy_(warp.moved(self._field.movedim(3, 1).float(), "nearest").movedim(1, 3))
        search = Search(self._step_settings)
        search.refine_from_two(level, field_alone)
        paint, trust = search.blend(level)
        is_new = warp.confidence.movedim(1, 3) == 0  # it comes from outside the frame before
        paint, field = alone.where(is_new, paint), field_alone.where(is_new, level.field)
        change = blur((moved - paint.movedim(3, 1)).mul_(warp.confidence), _TONE_RADIUS, tent=True)
        paint.add_(softshrink(change, _FREE_CHANGE).movedim(1, 3), alpha=_TONE_HELD)
        self._paint, self._field = paint, field
        return Blended(paint, trust)
