"""The frames that FastBlend's five runners make, in its batches."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .._frames import Frames, Picture, as_frame, as_tensor, require_size, uploaded
from .._matching.batches import Pair, Puller
from .._runtime import as_int
from .._video.deflicker import steadied
from .._video.interpolate import checked_keys
from .._video.masks import Masks
from ._arrays import configured

Config = dict[str, Any]


def _in_bytes(name: str, picture: Picture) -> Tensor:
    """FastBlend's values run to 255, whatever their type."""
    frame = as_tensor(name, picture)
    return as_frame(
        name, frame if frame.dtype == torch.uint8 else frame.float().round().clamp(0, 255).byte()
    )


def _each(name: str, frames: Any) -> Iterator[Tensor]:
    """FastBlend's own video class has a length and items, but does not end an iteration."""
    if hasattr(frames, "__len__") and hasattr(frames, "__getitem__"):
        return (_in_bytes(f"{name}[{n}]", frames[n]) for n in range(len(frames)))
    if not hasattr(frames, "__iter__"):
        raise TypeError(f"{name}: expected a sequence of frames, got {type(frames).__name__}")
    return (_in_bytes(name, frame) for frame in frames)


def smoothed(
    mode: str, guide: Frames, style: Frames, batch_size: int, window_size: int, config: Config
) -> Iterator[Tensor]:
    frames = _each("frames_guide", guide), _each("frames_style", style)
    return steadied(
        *frames, mode, as_int("window_size", window_size), *configured(**config), masks=Masks(None),
        cuts=frozenset(), batch_size=as_int("batch_size", batch_size, 1),
    )  # fmt: skip


class Keyed:
    """A guide that can be indexed, and its keyframes."""

    def __init__(
        self, guide: Sequence[Picture], styles: Frames, indices: Sequence[int], batch_size: int,
        config: Config,
    ) -> None:  # fmt: skip
        pictures = list(_each("frames_style", styles))
        if len(pictures) != len(indices):
            raise ValueError(f"index_style: expected {len(pictures)} numbers, got {len(indices)}")
        numbers = [as_int("index_style", n, 0, len(guide) - 1) for n in indices]
        self._keys = checked_keys(dict(zip(numbers, pictures, strict=True)))
        self._guide, self._first, self._batch = (
            guide,
            numbers[0],
            as_int("batch_size", batch_size, 1),
        )
        self._settings, self._device = configured(**config)

    def _frame(self, number: int) -> Tensor:
        frame = _in_bytes(f"frames_guide[{number}]", self._guide[number])
        require_size("frames_style", self._keys[self._first], frame)
        return uploaded(frame, self._device)

    def _pulled(self, puller: Puller, keys: Sequence[int], targets: range) -> Tensor:
        sources = [(self._frame(key), uploaded(self._keys[key], self._device)) for key in keys]
        return puller.pull([Pair(g, x, s) for x in map(self._frame, targets) for g, s in sources])[
            0
        ]

    def _finished(self, number: int, style: Tensor, keys: Sequence[int]) -> Tensor:
        return self._keys[number] if number in keys else style.round().byte().cpu()

    def between_keys(self) -> Iterator[Tensor]:
        puller, keys = Puller(self._settings, "pairwise"), list(self._keys)
        for begin, end in pairwise([0, *keys, len(self._guide)]):
            left, right = begin if begin in keys else end, end if end in keys else begin
            for first in range(begin, end, self._batch):
                targets = range(first, min(first + self._batch, end))
                styles = self._pulled(puller, (left, right), targets).unflatten(0, (-1, 2))
                for number, (before, after) in zip(targets, styles, strict=True):
                    share = (number - left) / (right - left) if left < right else 0.5
                    yield self._finished(number, before.lerp(after, share), keys)

    def from_one_key(self) -> Iterator[Tensor]:
        """Batches overlap, so that every frame has its neighbours to track."""
        tracking, count, done = self._settings.tracking, len(self._guide), 0
        if self._batch <= 2 * tracking:
            raise ValueError(
                f"batch_size: expected more than twice tracking_window_size, got {self._batch}"
            )
        while done < count:
            first = max(0, min(done - tracking, count - self._batch))
            targets = range(first, min(first + self._batch, count))
            styles = self._pulled(Puller(self._settings), [self._first], targets)
            stop = count if targets.stop == count else targets.stop - tracking
            for number in range(done, stop):
                yield self._finished(number, styles[number - first], [self._first])
            done = stop
