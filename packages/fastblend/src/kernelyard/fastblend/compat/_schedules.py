"""The frames that FastBlend's five runners make, in its batches."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .._frames import (
    Frames,
    Picture,
    frame_from_levels,
    require_guides_size,
    round_to_frame,
)
from .._matching.batches import BatchMatcher, Pair
from .._runtime import TypeAndValueError, as_int
from .._settings import Settings
from .._transfers import unpinned, uploaded
from .._video.deflicker import deflickered_frames
from .._video.guides import Guides
from .._video.interpolate import checked_keys
from .._video.masks import Masks
from ._config import Config, settings_and_device

# What errors call the guide and the style.
RUNNER_NAMES = ("frames_guide", "frames_style")
_SMOOTHER_NAMES = ("original_frames", "rendered_frames")


def frames_in_levels(name: str, pictures: Any) -> Iterator[Tensor]:
    # FastBlend's own video class has a length and items, but never ends an iteration.
    if hasattr(pictures, "__len__") and hasattr(pictures, "__getitem__"):
        numbers = range(len(pictures))
        return (frame_from_levels(f"{name}[{number}]", pictures[number]) for number in numbers)
    if not hasattr(pictures, "__iter__"):
        raise TypeError(f"{name}: expected a sequence of frames, got {type(pictures).__name__}")
    return (frame_from_levels(name, picture) for picture in pictures)


def _read_config(config: Config) -> tuple[Settings, torch.device]:
    if not hasattr(config, "keys"):
        raise TypeError(f"ebsynth_config: expected a dict, got {type(config).__name__}")
    return settings_and_device(**config)


def smoothed_frames(
    guide: Frames,
    style: Frames,
    *,
    mode: str,
    batch_size: int,
    window_size: int,
    config: Config,
    names: tuple[str, str] = RUNNER_NAMES,
) -> Iterator[Tensor]:
    """Deflickers as FastBlend does: with its settings, as one scene, and with no mask."""
    guide_frames, style_frames = map(frames_in_levels, names, (guide, style))
    window = as_int("window_size", window_size)
    settings, device = _read_config(config)
    frames = deflickered_frames(
        Guides(guide_frames),
        style_frames,
        mode=mode,
        window=window,
        masks=Masks(None),
        cuts=frozenset(),
        settings=settings,
        device=device,
        batch_size=as_int("batch_size", batch_size, 1),
    )
    return unpinned(frames)


def smoothed_images(
    guide: Frames | None,
    style: Frames,
    *,
    mode: str,
    batch_size: int,
    window_size: int,
    config: Config,
    names: tuple[str, str] = _SMOOTHER_NAMES,
) -> list[Any]:
    """`smoothed_frames`, as a list of PIL images."""
    if guide is None:
        raise TypeAndValueError(f"{names[0]}: expected the steady frames that guide the others")
    from .._runtime.programs.pictures import as_image

    frames = smoothed_frames(
        guide,
        style,
        mode=mode,
        batch_size=batch_size,
        window_size=window_size,
        config=config,
        names=names,
    )
    return [as_image(frame) for frame in frames]


class Interpolation:
    """A guide that can be indexed, with keyframes `styles` for its frames `indices`."""

    def __init__(
        self,
        guide: Sequence[Picture],
        styles: Frames,
        indices: Sequence[int],
        *,
        batch_size: int,
        config: Config,
    ) -> None:
        for name, given in ("frames_guide", guide), ("index_style", indices):
            if isinstance(given, str) or not hasattr(given, "__len__"):
                raise TypeError(f"{name}: expected a sequence, got {type(given).__name__}")
        pictures = list(frames_in_levels("frames_style", styles))
        if len(pictures) != len(indices):
            raise ValueError(f"index_style: expected {len(pictures)} numbers, got {len(indices)}")
        numbers = [as_int("index_style", index, 0, len(guide) - 1) for index in indices]
        self._guide = guide
        self._keys = checked_keys(dict(zip(numbers, pictures, strict=True)))
        self._first_key = numbers[0]  # as listed, which need not be the earliest
        self._batch_size = as_int("batch_size", batch_size, 1)
        self._settings, self._device = _read_config(config)

    def between_keys(self) -> Iterator[Tensor]:
        """Yields every frame, faded between the two keys around it.

        Before the first key and after the last, the one key takes both places.
        """
        matcher = BatchMatcher(self._settings, "pairwise")
        keys = list(self._keys)
        for begin, end in pairwise([0, *keys, len(self._guide)]):
            left = begin if begin in keys else end
            right = end if end in keys else begin
            for first in range(begin, end, self._batch_size):
                targets = range(first, min(first + self._batch_size, end))
                styles = self._remap(matcher, (left, right), targets).unflatten(0, (-1, 2))
                for number, (from_left, from_right) in zip(targets, styles, strict=True):
                    share = (number - left) / (right - left) if left < right else 0.5
                    yield self._finish(number, from_left.lerp(from_right, share), keys)

    def from_one_key(self) -> Iterator[Tensor]:
        """Yields every frame, painted from the first key alone.

        The batches overlap, so that each frame that is kept has its neighbours to track.
        """
        overlap, count = self._settings.tracking, len(self._guide)
        if self._batch_size <= 2 * overlap:
            raise ValueError(
                f"batch_size: expected more than twice tracking_window_size, got {self._batch_size}"
            )
        matcher = BatchMatcher(self._settings)
        keys = [self._first_key]
        done = 0
        while done < count:
            first = max(0, min(done - overlap, count - self._batch_size))
            targets = range(first, min(first + self._batch_size, count))
            styles = self._remap(matcher, keys, targets)
            stop = count if targets.stop == count else targets.stop - overlap
            for number in range(done, stop):
                yield self._finish(number, styles[number - first], keys)
            done = stop

    def _guide_frame(self, number: int) -> Tensor:
        frame = frame_from_levels(f"frames_guide[{number}]", self._guide[number])
        require_guides_size("frames_style", self._keys[self._first_key], frame)
        return uploaded(frame, self._device)

    def _remap(self, matcher: BatchMatcher, keys: Sequence[int], targets: range) -> Tensor:
        """Every key's style for every target, in one batch. A target's results lie together."""
        sources = [
            (self._guide_frame(key), uploaded(self._keys[key], self._device)) for key in keys
        ]
        pairs = [
            Pair(source_guide, target_guide, source_style)
            for target_guide in map(self._guide_frame, targets)
            for source_guide, source_style in sources
        ]
        return matcher.remap(pairs).style

    def _finish(self, number: int, style: Tensor, keys: Sequence[int]) -> Tensor:
        """A key comes out as it was painted."""
        return self._keys[number] if number in keys else round_to_frame(style, clamp=False).cpu()
