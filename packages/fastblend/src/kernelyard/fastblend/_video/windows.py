"""The average of each frame's window, with the other frames' styles remapped to it.

A target is the frame in the middle of a window. The direct way remaps every other frame of the
window to it. The fast way cuts the window into blocks whose sizes are powers of two, remaps each
block's frames to the block's start once, and then remaps only the blocks' means to the target.
"""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import round_to_frame
from .._matching.batches import BatchMatcher, Pair
from .._matching.motion import Motion
from .fades import fade_gain

_MAX_TARGETS = 8  # that are averaged together
_LEAST_PAIRS_PER_TARGET = 4  # fewer targets are taken together if a batch could not give each these


class Frame(NamedTuple):
    guide: Tensor
    style: Tensor  # in 8 bits, or levels
    motion: Motion | None = None  # from the frame before, if the job needs that
    exposure: Tensor | None = None  # of the guide, if that is levelled
    brightness: Tensor | None = None  # the style's mean level, likewise


class Averages(NamedTuple):
    """The results for n consecutive targets."""

    means: Tensor  # [n, H, W, C] float32
    targets: list[Frame]
    counts: list[int]  # the frames in each window


class _Block(NamedTuple):
    """`size` frames, a power of two, from `start` onwards (direction 1) or backwards (-1)."""

    start: int
    direction: int
    size: int

    def nearer_half(self) -> "_Block":
        return _Block(self.start, self.direction, self.size // 2)

    def farther_frames(self) -> list[int]:
        """The numbers of the frames that are not in the nearer half."""
        return [self.start + self.direction * step for step in range(self.size // 2, self.size)]


def _cover(start: int, last: int, direction: int) -> Iterator[_Block]:
    """Cuts the frames from `start` to `last`, both included, into blocks.

    Each is the largest that fits and is aligned to a multiple of its size, so that the windows of
    neighbouring targets need the same blocks.
    """
    while (remaining := (last - start) * direction + 1) > 0:
        size = 1 << (remaining.bit_length() - 1)
        edge = start if direction > 0 else start + 1  # the boundary that the block starts from
        if edge != 0:
            size = min(size, edge & -edge)  # the largest power of two that divides it
        yield _Block(start, direction, size)
        start += direction * size


class Windows:
    """The windows of one scene. Only those of a few targets are held, however long it is.

    Args:
        radius: the frames on each side of a target. A window is shorter at the scene's ends.
        in_blocks: whether to take the fast way.
        exposed_channels: how many of the guide's first channels show a fade.
        colours: how many of the style's first channels a fade dims.
    """

    def __init__(
        self,
        frames: Iterator[Frame],
        matcher: BatchMatcher,
        *,
        radius: int,
        in_blocks: bool,
        exposed_channels: int,
        colours: int,
    ) -> None:
        self._unread = enumerate(frames)
        self._matcher = matcher
        self._radius = radius
        self._in_blocks = in_blocks
        self._exposed_channels = exposed_channels
        self._colours = colours
        self._frames: dict[int, Frame] = dict(islice(self._unread, 1))
        self._block_means: dict[_Block, Tensor] = {}  # remapped to the block's start

    def averages(self, is_wanted: Callable[[int], bool]) -> Iterator[Averages | None]:
        """Goes through the scene a few targets at a time. An unwanted frame yields one None."""
        most_pairs = self._matcher.most_pairs(self._frames[0].guide)
        most_targets = max(1, min(most_pairs // _LEAST_PAIRS_PER_TARGET, _MAX_TARGETS))
        first = 0
        while True:
            last = self._read_up_to(first + most_targets - 1 + self._radius)
            if first > last:
                return
            targets = takewhile(is_wanted, range(first, min(first + most_targets, last + 1)))
            windows = {
                target: range(max(target - self._radius, 0), min(target + self._radius, last) + 1)
                for target in targets
            }
            yield self._average(windows) if windows else None
            first += max(1, len(windows))
            self._forget_before(min(first - self._radius, last))

    def _read_up_to(self, number: int) -> int:
        """Returns the number of the last frame read, which is lower if the scene ends first."""
        self._frames.update(islice(self._unread, max(0, number - max(self._frames))))
        return max(self._frames)

    def _forget_before(self, oldest: int) -> None:
        self._frames = {number: frame for number, frame in self._frames.items() if number >= oldest}
        self._block_means = {
            block: mean for block, mean in self._block_means.items() if block.start >= oldest
        }

    def _average(self, windows: dict[int, range]) -> Averages:
        counts = [len(window) for window in windows.values()]
        sums = self._sums_by_blocks(windows) if self._in_blocks else self._sums_by_frames(windows)
        means = [total / count for total, count in zip(sums, counts, strict=True)]
        for mean, (target, window) in zip(means, windows.items(), strict=True):
            self._keep_fade(mean, target, window)
        return Averages(torch.stack(means), [self._frames[target] for target in windows], counts)

    def _keep_fade(self, mean: Tensor, target: int, window: range) -> None:
        frames = [self._frames[number] for number in window]
        exposures = [each.exposure for each in frames if each.exposure is not None]
        brightness = [each.brightness for each in frames if each.brightness is not None]
        if len(exposures) >= 3:
            of_footage = torch.stack(exposures)[:, : self._exposed_channels]
            gain = fade_gain(of_footage, torch.stack(brightness), window.index(target))
            mean[..., : self._colours].mul_(gain)

    def _pair(self, source: Frame, target: Frame, style: Tensor, weight: int = 1) -> Pair:
        pair = Pair(source.guide, target.guide, style, weight)
        if source.exposure is None or target.exposure is None:
            return pair
        return pair._replace(exposures=(source.exposure, target.exposure))

    def _frame_pair(self, source: int, target: int) -> Pair:
        return self._pair(self._frames[source], self._frames[target], self._frames[source].style)

    def _block_pair(self, block: _Block, target: int) -> Pair:
        start = self._frames[block.start]
        return self._pair(start, self._frames[target], self._mean_of(block), weight=block.size)

    def _sums_by_frames(self, windows: dict[int, range]) -> Iterator[Tensor]:
        # A mean style has to include the target's own, so the target is then matched to itself.
        match_self = self._matcher.style_term == "mean"
        groups = (
            [
                self._frame_pair(source, target)
                for source in window
                if match_self or source != target
            ]
            for target, window in windows.items()
        )
        for target, total in zip(windows, self._matcher.weighted_sums(groups), strict=True):
            if match_self:
                assert isinstance(total, Tensor)  # no group is empty
                yield total
            else:
                yield total + self._frames[target].style.float()

    def _sums_by_blocks(self, windows: dict[int, range]) -> Iterator[Tensor]:
        """Each frame has the same weight, but is remapped twice: to its block, and with it."""
        covers = {
            target: [*_cover(target, window[0], -1), *_cover(target, window[-1], 1)]
            for target, window in windows.items()
        }
        self._build_means({block for cover in covers.values() for block in cover})
        groups = (
            [self._block_pair(block, target) for block in cover if block.start != target]
            for target, cover in covers.items()
        )
        far_sums = self._matcher.weighted_sums(groups)
        for (target, cover), far in zip(covers.items(), far_sums, strict=True):
            # Two blocks start at the target. They need no remapping, but both count its style.
            near_blocks = (block for block in cover if block.start == target)
            near = sum(block.size * self._mean_of(block).float() for block in near_blocks)
            yield far + near - self._frames[target].style.float()

    def _mean_of(self, block: _Block) -> Tensor:
        return self._block_means[block] if block.size > 1 else self._frames[block.start].style

    def _build_means(self, wanted: set[_Block]) -> None:
        """A block is its nearer half, which is a block too, and the frames of its farther half."""
        needed = set()
        for block in wanted:
            while block.size > 1:
                needed.add(block)
                block = block.nearer_half()
        missing = sorted(needed - self._block_means.keys())  # a half comes before its whole
        groups = (
            [self._frame_pair(source, block.start) for source in block.farther_frames()]
            for block in missing
        )
        for block, farther_sum in zip(missing, self._matcher.weighted_sums(groups), strict=True):
            nearer = self._mean_of(block.nearer_half())
            mean = nearer / 2 + farther_sum / block.size
            is_deep = nearer.is_floating_point()
            self._block_means[block] = mean if is_deep else round_to_frame(mean, clamp=False)
