"""Where one scene of a video ends and the next begins."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._frames import WHITE, as_levels
from .._runtime import TypeAndValueError, as_int

Cuts = Literal["detect"] | Iterable[int]
_Item = TypeVar("_Item")

_THUMBNAIL_SIDE = 32
_SHADES = 6  # of each of red, green and blue in a histogram

# A cut changes the thumbnail a lot, and also either brings new colours or comes suddenly. Violent
# motion has been seen to change 40 levels, but only 0.17 of the colours, and 3.2 times as much as
# its neighbours.
_LEAST_LEVELS = 25
_LEAST_NEW_COLOURS = 0.25
_LEAST_SPIKE = 4  # how many times more a sudden change is than those before and after it
_MOST_GAIN = 2  # between two frames of one scene


class _Change(NamedTuple):
    """How a frame differs from the one before it."""

    levels: float  # the mean difference of their thumbnails
    colours: float  # the share of the histogram that has moved


def checked_cuts(cuts: Cuts) -> frozenset[int] | None:
    """The numbers of the frames that start a scene, or None if they are to be detected."""
    if isinstance(cuts, str) and cuts == "detect":
        return None
    if isinstance(cuts, str) or not isinstance(cuts, Iterable):
        kind = ValueError if isinstance(cuts, str) else TypeAndValueError
        raise kind(f"cuts: expected 'detect' or frame numbers, got {cuts!r}")
    return frozenset(as_int("cuts", cut) for cut in cuts)


def _thumbnail(frame: Tensor) -> Tensor:
    """[3, side * side]"""
    height, width, channels = frame.shape
    step = max(1, min(height, width) // (4 * _THUMBNAIL_SIDE))
    colour_channels = 3 if channels >= 3 else 1
    samples = frame[::step, ::step, :colour_channels].movedim(2, 0).contiguous().cpu()
    thumbnail = adaptive_avg_pool2d(as_levels(samples).clamp_(0, WHITE), _THUMBNAIL_SIDE)
    return thumbnail.flatten(1).expand(3, -1)


def _histogram(thumbnail: Tensor) -> Tensor:
    """Of its colours. It sums to 1."""
    # A level is shared between the two shades around it, so a small change moves little weight.
    in_shades = thumbnail[..., None] * ((_SHADES - 1) / WHITE)
    distances = (in_shades - torch.arange(_SHADES, device="cpu")).abs()
    red, green, blue = (1 - distances).clamp(min=0)
    counts = (red[:, :, None] * green[:, None]).flatten(1).T @ blue
    return counts / _THUMBNAIL_SIDE**2


def _difference_at_one_exposure(first: Tensor, second: Tensor) -> Tensor:
    """The thumbnails' mean difference, once the darker is brought up to the other."""
    means = [each.mean(1, keepdim=True) + 1 for each in (first, second)]
    first_gain, second_gain = (
        (torch.maximum(*means) / each).clamp(max=_MOST_GAIN) for each in means
    )
    return (first * first_gain - second * second_gain).abs().mean()


def _change(previous: Tensor, current: Tensor, level_exposure: bool) -> _Change:
    levels = float((current - previous).abs().mean())
    if levels <= _LEAST_LEVELS:  # it is no cut, whatever its colours do
        return _Change(levels, 0)
    if level_exposure:
        levelled = float(_difference_at_one_exposure(current, previous))
        if levelled < _LEAST_LEVELS / 2:  # it is the same picture in another light
            return _Change(levelled, 0)
    return _Change(levels, float((_histogram(current) - _histogram(previous)).abs().sum()) / 2)


def _with_changes(
    items: Iterable[_Item], guide_of: Callable[[_Item], Tensor], level_exposure: bool
) -> Iterator[tuple[_Item, _Change]]:
    previous = None
    for item in items:
        current = _thumbnail(guide_of(item))
        yield item, _change(current if previous is None else previous, current, level_exposure)
        previous = current


def _is_cut(change: _Change, before: _Change | None, after: _Change | None) -> bool:
    """Whether a frame starts a scene, given its change and those of the frames beside it."""
    if change.levels <= _LEAST_LEVELS:
        return False
    if change.colours > _LEAST_NEW_COLOURS:
        return True
    beside = max(before.levels if before else 0, after.levels if after else 0)
    if beside == 0:
        return after is not None  # a change in the very last frame may be the start of a motion
    return beside < change.levels / _LEAST_SPIKE


def with_scene_numbers(
    items: Iterable[_Item],
    cuts: frozenset[int] | None,
    *,
    guide_of: Callable[[_Item], Tensor],
    level_exposure: bool = True,
) -> Iterator[tuple[int, _Item]]:
    """Yields (scene, item) for each frame of a video. The scene's number rises at every cut.

    If `cuts` is None they are detected in `guide_of(item)`, which reads one item ahead.
    """
    scene = 0
    if cuts is not None:
        for number, item in enumerate(items):
            if number in cuts:
                scene += 1
            yield scene, item
        return
    before, current = None, None
    for following in chain(_with_changes(items, guide_of, level_exposure), [None]):
        if current is not None:
            item, change = current
            after = None if following is None else following[1]
            if _is_cut(change, before, after):
                scene += 1
            yield scene, item
            before = change
        current = following
