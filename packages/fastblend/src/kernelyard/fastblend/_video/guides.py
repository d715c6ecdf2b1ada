"""The guides of a video: its footage, and any others such as depth, edges or segmentation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._channels import colour_count
from .._frames import (
    FRAME_DTYPE,
    Frames,
    beside_guide,
    frames_of,
    in_dtype,
    require_guides_size,
    resized,
)
from .._matching.pictures import joined_guides
from .._settings import Settings, as_weight
from .._transfers import uploaded

ExtraGuides = Sequence[tuple[Frames, float]]  # each clip with its weight


class GuideFrame(NamedTuple):
    """One moment of every guide, as deep frames on the caller's device."""

    footage: Tensor
    extras: tuple[Tensor, ...] = ()

    def copied_to(self, device: torch.device) -> "GuideFrame":
        extras = tuple(uploaded(each, device) for each in self.extras)
        return GuideFrame(uploaded(self.footage, device), extras)

    def exposed_channels(self, settings: Settings) -> int:
        """How many of the joined guide's first channels are levelled for exposure."""
        channels = self.footage.shape[2]
        return colour_count(channels) if settings.level_exposure and channels <= 4 else 0


class Guides:
    """The clips that guide a job. Each loop over it reads them again."""

    def __init__(
        self, footage: Frames, extra_guides: ExtraGuides = (), *, high_range: bool = False
    ) -> None:
        if not isinstance(extra_guides, (list, tuple)):
            raise TypeError(f"extra_guides: expected a list, got {type(extra_guides).__name__}")
        self._footage = footage
        self._high_range = high_range
        self._extras: dict[str, Frames] = {}
        self.weights = [1.0]
        for number, guide in enumerate(extra_guides):
            name = f"extra_guides[{number}]"
            if not isinstance(guide, (list, tuple)) or len(guide) != 2:
                raise TypeError(f"{name}: expected (frames, weight)")
            if weight := as_weight(name, guide[1]):
                self._extras[name] = guide[0]
                self.weights.append(weight)

    def keep_iterators(self) -> None:
        """Reads into memory each clip that could be read only once."""

        def kept(name: str, clip: Frames) -> Frames:
            if not isinstance(clip, Iterator):
                return clip
            return [each.clone() for each in frames_of(name, clip, high_range=self._high_range)]

        self._footage = kept("guide", self._footage)
        self._extras = {name: kept(name, clip) for name, clip in self._extras.items()}

    def __iter__(self) -> Iterator[GuideFrame]:
        footage = frames_of("guide", self._footage, high_range=self._high_range)
        frames: Iterator[GuideFrame] = map(GuideFrame, footage)
        for name, clip in self._extras.items():
            frames = _with_extra(name, frames, clip)
        return frames

    def joined(self, frame: GuideFrame, size: Sequence[int]) -> Tensor:
        """All the guides as one 8-bit frame of this size, for `beside_weights` settings."""
        parts = [
            in_dtype(resized(each, size), FRAME_DTYPE) for each in (frame.footage, *frame.extras)
        ]
        return joined_guides(parts, self.weights)


def _with_extra(name: str, frames: Iterator[GuideFrame], clip: Frames) -> Iterator[GuideFrame]:
    for frame, extra in beside_guide(name, frames, frames_of(name, clip)):
        require_guides_size(name, extra, frame.footage)
        yield GuideFrame(frame.footage, (*frame.extras, extra))
