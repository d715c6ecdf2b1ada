"""Where one shot of a video ends and the next begins."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._runtime import as_int

Cuts = Literal["detect"] | Iterable[int]
_Frame = TypeVar("_Frame", bound=tuple[Tensor, ...])

_SIDE, _SHADES = 32, 6  # of a thumbnail, and of each colour in its histogram
# A cut changes the thumbnail by this many levels, and either this share of its histogram, or this
# many times what the frames beside it change. Violent motion reaches 40, but with 0.17 and 3.2.
_LEAST_CHANGE, _NEW_COLOURS, _SPIKE = 25, 0.25, 4


def checked_cuts(cuts: Cuts) -> frozenset[int] | None:
    """None if they are to be detected."""
    if isinstance(cuts, str) and cuts == "detect":
        return None
    if isinstance(cuts, str) or not isinstance(cuts, Iterable):
        raise ValueError(f"cuts: expected 'detect' or frame numbers, got {cuts!r}")
    return frozenset(as_int("cuts", cut) for cut in cuts)


def _looks(frame: Tensor) -> tuple[Tensor, Tensor]:
    """A thumbnail, and its histogram. A colour is shared between the shades around it."""
    step = max(1, min(frame.shape[:2]) // (4 * _SIDE))
    sparse = frame[::step, ::step, : 3 if frame.shape[2] >= 3 else 1].cpu().float()
    thumbnail = adaptive_avg_pool2d(sparse.movedim(2, 0), _SIDE).flatten(1).expand(3, -1)
    shades = thumbnail[..., None] * ((_SHADES - 1) / 255) - torch.arange(_SHADES, device="cpu")
    red, green, blue = (1 - shades.abs()).clamp(min=0)
    return thumbnail, (red[:, :, None] * green[:, None]).flatten(1).T @ blue / _SIDE**2


def _with_changes(frames: Iterator[_Frame]) -> Iterator[tuple[_Frame, float, float]]:
    before = None
    for frame in frames:
        now = _looks(frame[0])
        pixels, colours = ((a - b).abs() for a, b in zip(now, before or now, strict=True))
        yield frame, float(pixels.mean()), float(colours.sum()) / 2
        before = now


def with_scenes(
    frames: Iterator[_Frame], cuts: frozenset[int] | None
) -> Iterator[tuple[int, _Frame]]:
    """Numbers the scene of each frame, whose first part is its guide. It reads one frame ahead."""
    scene = 0
    if cuts is not None:
        for number, frame in enumerate(frames):
            scene += number in cuts
            yield scene, frame
        return
    earlier, held = 0.0, None
    for following in chain(_with_changes(frames), [None]):
        if held is not None:
            frame, change, colours = held
            beside = max(earlier, following[1] if following else 0)
            sudden = 0 < beside < change / _SPIKE or (beside == 0 and bool(following))
            scene += change > _LEAST_CHANGE and (colours > _NEW_COLOURS or sudden)
            yield scene, frame
            earlier = change
        held = following
