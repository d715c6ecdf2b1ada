"""The average of each frame's window, with the other frames' styles remapped to it."""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from .._matching.batches import Pair, Puller

_MAX_TARGETS = 8
_Averages = tuple[Tensor, Tensor, list[int]]  # with the frames' styles and their windows' sizes


class Frame(NamedTuple):
    guide: Tensor
    style: Tensor


class _Block(NamedTuple):
    """`size` frames, a power of two, from `start` on in the direction of `step`."""

    start: int
    step: int
    size: int


def _cover(target: int, limit: int, step: int) -> Iterator[_Block]:
    """From the target to the limit, each time by the largest block that starts at a multiple of
    its size. Other targets then need the same blocks."""
    while (room := (limit - target) * step + 1) > 0:
        size, edge = 1 << (room.bit_length() - 1), target + (step < 0)
        size = min(size, edge & -edge or size)
        yield _Block(target, step, size)
        target += step * size


class Windows:
    """One scene. It holds a few targets' windows at a time, however long the scene is."""

    def __init__(self, frames: Iterator[Frame], window: int, puller: Puller, fast: bool) -> None:
        self._unread, self._window, self._puller = enumerate(frames), window, puller
        self._fast = fast
        self._frames: dict[int, Frame] = dict(islice(self._unread, 1))
        self._blocks: dict[_Block, Tensor] = {}  # each one's mean style, remapped to its start

    def averages(self, wanted: Callable[[int], bool]) -> Iterator[_Averages | None]:
        """Of a few frames at a time, and None for each frame that is not wanted."""
        most = max(1, min(self._puller.most_pairs(self._frames[0].guide) // 4, _MAX_TARGETS))
        first = 0
        while True:
            needed = first + most + self._window - 1
            self._frames.update(islice(self._unread, max(0, needed - max(self._frames))))
            if first > (last := max(self._frames)):
                return
            spans = {
                t: range(max(t - self._window, 0), min(t + self._window, last) + 1)
                for t in takewhile(wanted, range(first, min(first + most, last + 1)))
            }
            yield self._averaged(spans) if spans else None
            first += max(1, len(spans))
            oldest = min(first - self._window, last)
            self._frames = {n: x for n, x in self._frames.items() if n >= oldest}
            self._blocks = {b: x for b, x in self._blocks.items() if b.start >= oldest}

    def _averaged(self, spans: dict[int, range]) -> _Averages:
        sizes = [len(span) for span in spans.values()]
        sums = self._by_blocks(spans) if self._fast else self._by_frames(spans)
        means = [total / n for total, n in zip(sums, sizes, strict=True)]
        return torch.stack(means), torch.stack([self._frames[t].style for t in spans]), sizes

    def _pair(self, source: int, target: int, style: Tensor | None = None) -> Pair:
        guide, own = self._frames[source]
        return Pair(guide, self._frames[target].guide, own if style is None else style)

    def _by_frames(self, spans: dict[int, range]) -> Iterator[Tensor]:
        # A mean style needs the target's own among the others.
        matched = self._puller.style_term == "mean"
        groups = (
            [self._pair(s, t) for s in span if matched or s != t] for t, span in spans.items()
        )
        for target, total in zip(spans, self._puller.sums(groups), strict=True):
            yield total + self._frames[target].style.float() * (not matched)

    def _by_blocks(self, spans: dict[int, range]) -> Iterator[Tensor]:
        """Each frame has the same weight, but is remapped twice: to its block, and with it."""
        covers = {
            t: [*_cover(t, span[0], -1), *_cover(t, span[-1], 1)] for t, span in spans.items()
        }
        self._build({block for cover in covers.values() for block in cover})
        far = [[block for block in cover if block.start != t] for t, cover in covers.items()]
        groups = (
            [self._pair(b.start, t, self._mean(b))._replace(weight=b.size) for b in blocks]
            for t, blocks in zip(spans, far, strict=True)
        )
        for (t, cover), total in zip(covers.items(), self._puller.sums(groups), strict=True):
            near = sum(b.size * self._mean(b).float() for b in cover if b.start == t)
            yield total + near - self._frames[t].style.float()

    def _mean(self, block: _Block) -> Tensor:
        return self._blocks[block] if block.size > 1 else self._frames[block.start].style

    def _build(self, wanted: set[_Block]) -> None:
        """A block is its nearer half, which is a block too, and the frames of its farther half."""
        parts = {b._replace(size=2 << n) for b in wanted for n in range(b.size.bit_length() - 1)}
        missing = sorted(parts - self._blocks.keys())
        groups = (
            [self._pair(b.start + b.step * n, b.start) for n in range(b.size // 2, b.size)]
            for b in missing
        )
        for block, farther in zip(missing, self._puller.sums(groups), strict=True):
            nearer = self._mean(block._replace(size=block.size // 2))
            self._blocks[block] = (nearer / 2 + farther / block.size).round_().to(torch.uint8)
