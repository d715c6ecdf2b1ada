"""Carrying the style of a few painted frames, the keys, through a whole video."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import (
    Frames,
    Picture,
    as_frame,
    frames_of,
    require_guides_size,
    stacked,
    uploaded,
)
from .._matching.batches import BatchMatcher, Pair
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly
from .._settings import DEFAULTS, Settings, require_settings
from .cuts import Cuts, checked_cuts, with_scene_numbers
from .masks import Masks
from .sharing import FrameOrShape, exchange, owns

_MAX_TARGETS = 16  # in a batch


class _Key(NamedTuple):
    number: int
    guide: Tensor
    style: Tensor

    def uploaded_to(self, device: torch.device) -> "_Key":
        return _Key(self.number, uploaded(self.guide, device), uploaded(self.style, device))


class _Target(NamedTuple):
    """A frame to paint."""

    number: int
    guide: Tensor
    sources: tuple[int, ...]  # the numbers of the one or two keys that it takes its style from


def checked_keys(keyframes: Mapping[int, Picture]) -> dict[int, Tensor]:
    """The keyframes as frames of one shape, in the order of their numbers."""
    if not isinstance(keyframes, Mapping):
        kind = type(keyframes).__name__
        raise TypeError(f"keyframes: expected a mapping from frame numbers to pictures, got {kind}")
    if not keyframes:
        raise ValueError("keyframes: expected at least one")
    styles = {
        as_int("keyframes", number): as_frame(f"keyframes[{number}]", picture)
        for number, picture in keyframes.items()
    }
    shape = next(iter(styles.values())).shape
    for number, style in styles.items():
        if style.shape != shape:
            raise ValueError(
                f"keyframes[{number}]: expected shape {list(shape)}, got {list(style.shape)}"
            )
    return dict(sorted(styles.items()))


def _find_keys_and_scenes(
    guide: Frames, styles: dict[int, Tensor], cuts: frozenset[int] | None
) -> tuple[dict[int, _Key], list[range]]:
    """Reads the guide once, for the frames under the keys and the extent of each scene."""
    keys = {}

    def frames() -> Iterator[Tensor]:
        for number, frame in enumerate(frames_of("guide", guide)):
            if number in styles:
                require_guides_size(f"keyframes[{number}]", styles[number], frame)
                keys[number] = _Key(number, frame.clone(), styles[number])
            yield frame

    scenes, count = [], 0
    numbered = with_scene_numbers(frames(), cuts, guide_of=lambda frame: frame)
    for _, scene in groupby(numbered, key=itemgetter(0)):
        length = sum(1 for _ in scene)
        scenes.append(range(count, count + length))
        count += length
    if max(styles) >= count:
        raise IndexError(
            f"keyframes: there is one for frame {max(styles)}, but guide has {count} frames"
        )
    return keys, scenes


def _keys_for(scene: range, keys: Sequence[int]) -> list[int]:
    """The keys in a scene or, with a warning if it has none, the one nearest to its middle."""
    if inside := [key for key in keys if key in scene]:
        return inside
    middle = (scene[0] + scene[-1]) / 2
    nearest = min(keys, key=lambda key: abs(key - middle))
    warnings.warn(
        f"frames {scene[0]} to {scene[-1]} are a scene with no keyframe; they take"
        f" their style from frame {nearest}",
        stacklevel=2,
    )
    return [nearest]


def _sources(scenes: list[range], keys: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """For each frame: its own key, or else its scene's nearest key on each side that has one."""
    for scene in scenes:
        usable = _keys_for(scene, keys)
        for number in scene:
            following = bisect_left(usable, number)
            if following < len(usable) and usable[following] == number:
                yield (number,)
            else:
                yield tuple(usable[max(following - 1, 0) : following + 1])


def _paint(matcher: BatchMatcher, keys: list[_Key], targets: list[_Target]) -> Tensor:
    """The styles [n, H, W, C] of consecutive targets, from one key or from the two around them."""
    if targets[0].number == keys[0].number:  # a key comes out as it was painted
        return keys[0].style[None].float()
    remapped = [
        matcher.remap([Pair(key.guide, target.guide, key.style) for target in targets])
        for key in keys
    ]
    if len(keys) == 1:
        return remapped[0].style
    (earlier_key, later_key), (earlier, later) = keys, remapped
    first, last = targets[0].number, targets[-1].number
    numbers = torch.arange(first, last + 1, dtype=torch.float32, device=later.style.device)
    # The later key's share grows as it comes nearer.
    share = (numbers.view(-1, 1, 1) - earlier_key.number) / (later_key.number - earlier_key.number)
    if matcher.settings.vote == "sharp":  # and, pixel by pixel, where it matched better
        share = share * later.trust / (share * later.trust + (1 - share) * earlier.trust)
    return earlier.style.lerp_(later.style, share[..., None])


def _interpolated_frames(
    guide: Frames,
    styles: dict[int, Tensor],
    *,
    masks: Masks,
    cuts: frozenset[int] | None,
    settings: Settings,
    device: torch.device | str | None,
    ranks: Ranks,
) -> Iterator[Tensor]:
    """The work of `iter_interpolate`, for options that have been checked."""
    keys, scenes = _find_keys_and_scenes(guide, styles, cuts)
    first_key = keys[min(keys)]
    work_device = choose_device(device, first_key.guide)
    matcher = BatchMatcher(settings)
    batch_size = min(matcher.most_pairs(first_key.guide), _MAX_TARGETS)
    sourced = zip(_sources(scenes, list(keys)), frames_of("guide", guide), strict=True)
    targets = (
        _Target(number, uploaded(frame, work_device), sources)
        for number, (sources, frame) in enumerate(sourced)
    )

    def treatment(target: _Target) -> tuple[tuple[int, ...], bool, bool]:
        """Consecutive targets that agree in all of this can share a batch."""
        return target.sources, target.number in keys, owns(ranks, target.number)

    def results() -> Iterator[FrameOrShape]:
        for (sources, _, is_ours), run in groupby(targets, key=treatment):
            if not is_ours:
                for _target in run:
                    masks.skip()
                    yield first_key.style.shape
                continue
            source_keys = [keys[number].uploaded_to(work_device) for number in sources]
            while batch := list(islice(run, batch_size)):
                painted = zip(_paint(matcher, source_keys, batch), batch, strict=True)
                yield from [masks.apply(style, target.guide) for style, target in painted]

    for frame in exchange(results(), ranks, work_device):
        yield frame.to(first_key.guide.device)


@eager
def iter_interpolate(
    guide: Frames,
    keyframes: Mapping[int, Picture],
    *,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
) -> Iterator[Tensor]:
    """Yields the frames of `interpolate`, in memory that does not depend on their number.

    It reads `guide` twice. An iterator can be read only once, so that is kept whole instead.
    """
    require_settings(settings)
    styles = checked_keys(keyframes)
    masks = Masks(mask)
    given_cuts = checked_cuts(cuts)
    if isinstance(guide, Iterator):
        guide = [frame.clone() for frame in frames_of("guide", guide)]
    frames = _interpolated_frames(
        guide,
        styles,
        masks=masks,
        cuts=given_cuts,
        settings=settings,
        device=device,
        ranks=Ranks(group),
    )
    return eagerly(frames)


@eager
def interpolate(
    guide: Frames,
    keyframes: Mapping[int, Picture],
    *,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
) -> Tensor:
    """Paints every frame of `guide` as the keyframes on either side of it are painted.

    `keyframes` maps frame numbers to pictures of the guide's size, which come out unchanged. Where
    `mask` is black, the guide shows. The rest is as for `deflicker`.

    Returns:
        [n, H, W, C] uint8, on the device of `guide`.
    """
    frames = iter_interpolate(
        guide, keyframes, mask=mask, cuts=cuts, settings=settings, device=device, group=group
    )
    return stacked(frames)
