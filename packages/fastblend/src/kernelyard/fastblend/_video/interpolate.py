"""Carrying the style of a few painted frames through a whole video."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import (
    Frames,
    Picture,
    as_frame,
    collected,
    frames_of,
    require_size,
    uploaded,
)
from .._matching.batches import Pair, Puller
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly
from .._settings import DEFAULTS, Settings, require_settings
from .cuts import Cuts, checked_cuts, with_scenes
from .masks import Masks
from .sharing import Result, exchanged, owns

_MAX_FRAMES = 16  # in a batch


def checked_keys(keyframes: Mapping[int, Picture]) -> dict[int, Tensor]:
    if not isinstance(keyframes, Mapping):
        kind = type(keyframes).__name__
        raise TypeError(f"keyframes: expected a mapping from frame numbers to pictures, got {kind}")
    if not keyframes:
        raise ValueError("keyframes: expected at least one")
    keys = {as_int("keyframes", n): as_frame(f"keyframes[{n}]", x) for n, x in keyframes.items()}
    shape = next(iter(keys.values())).shape
    for number, key in keys.items():
        if key.shape != shape:
            raise ValueError(
                f"keyframes[{number}]: expected shape {list(shape)}, got {list(key.shape)}"
            )
    return dict(sorted(keys.items()))


class _Survey(NamedTuple):
    """What a first reading of the guide finds."""

    key_guides: dict[int, Tensor]
    scenes: list[range]

    def sources(self) -> Iterator[tuple[int, ...]]:
        """For each frame, the keys of its scene on either side of it, or its own."""
        for scene in self.scenes:
            keys = [key for key in self.key_guides if key in scene]
            if not keys:
                keys = [
                    min((abs(2 * key - scene[0] - scene[-1]), key) for key in self.key_guides)[1]
                ]
                warnings.warn(
                    f"frames {scene[0]} to {scene[-1]} are a scene with no keyframe; they take"
                    f" their style from frame {keys[0]}",
                    stacklevel=2,
                )
            for number in scene:
                at = bisect_left(keys, number)
                yield (
                    (number,) if number in self.key_guides else tuple(keys[max(at - 1, 0) : at + 1])
                )


def _survey(guide: Frames, keys: dict[int, Tensor], cuts: frozenset[int] | None) -> _Survey:
    survey = _Survey({}, [])

    def frames() -> Iterator[tuple[Tensor]]:
        for number, frame in enumerate(frames_of("guide", guide)):
            if number in keys:
                require_size(f"keyframes[{number}]", keys[number], frame)
                survey.key_guides[number] = frame.clone()
            yield (frame,)

    count = 0
    for _, scene in groupby(number for number, _ in with_scenes(frames(), cuts)):
        survey.scenes.append(range(count, count := count + sum(1 for _ in scene)))
    if max(keys) >= count:
        raise IndexError(
            f"keyframes: there is one for frame {max(keys)}, but guide has {count} frames"
        )
    return survey


def _stylised(
    guide: Frames, keys: dict[int, Tensor], masks: Masks, cuts: frozenset[int] | None,
    settings: Settings, device: torch.device | str | None, ranks: Ranks,
) -> Iterator[Tensor]:  # fmt: skip
    survey, puller = _survey(guide, keys, cuts), Puller(settings)
    first = next(iter(survey.key_guides.values()))
    where, size = choose_device(device, first), min(puller.most_pairs(first), _MAX_FRAMES)
    guides = (uploaded(frame, where) for frame in frames_of("guide", guide))
    numbered = enumerate(zip(survey.sources(), guides, strict=True))

    def results() -> Iterator[Result]:
        runs = groupby(numbered, lambda x: (x[1][0], x[0] in keys, owns(ranks, x[0])))
        for (sources, is_key, own), run in runs:
            if not own:
                yield from (masks.skipped(keys[sources[0]].shape) for _ in run)
                continue
            held = [[uploaded(x[key], where) for x in (survey.key_guides, keys)] for key in sources]
            while batch := {number: frame for number, (_, frame) in islice(run, size)}:
                if is_key:
                    styles = held[0][1][None].float()
                else:
                    pulled = [puller.pull([Pair(g, x, s) for x in batch.values()]) for g, s in held]
                    styles = pulled[0][0]
                    if len(sources) == 2:
                        styles = _mixed(pulled, sources, min(batch), settings.vote == "sharp")
                    del pulled
                yield from [masks.applied(*x) for x in zip(styles, batch.values(), strict=True)]

    yield from (frame.to(first.device) for frame in exchanged(results(), ranks, where))


def _mixed(
    pulled: list[tuple[Tensor, Tensor]], keys: tuple[int, ...], first: int, by_trust: bool
) -> Tensor:
    """The nearer key counts for more and, pixel by pixel, so does the one that matched better."""
    (before, early), (after, late) = pulled
    numbers = torch.arange(first, first + len(before), device=before.device).view(-1, 1, 1)
    share = (numbers - keys[0]) / (keys[1] - keys[0])
    if by_trust:
        share = share * late / (share * late + (1 - share) * early)
    return before.lerp_(after, share[..., None])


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
    keys, masks, given_cuts = checked_keys(keyframes), Masks(mask), checked_cuts(cuts)
    if isinstance(guide, Iterator):
        guide = [frame.clone() for frame in frames_of("guide", guide)]
    return eagerly(_stylised(guide, keys, masks, given_cuts, settings, device, Ranks(group)))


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
    return collected(
        iter_interpolate(
            guide, keyframes, mask=mask, cuts=cuts, settings=settings, device=device, group=group
        )
    )
