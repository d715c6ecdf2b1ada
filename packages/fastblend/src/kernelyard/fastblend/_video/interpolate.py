"""Carrying the style of a few painted frames, the keys, through a whole video."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Literal

import torch
from torch import Tensor

from .._frames import (
    FRAME_DTYPE,
    Frames,
    Picture,
    as_deep_frame,
    require_guides_size,
    require_result_dtype,
)
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly, require_choice
from .._settings import DEFAULTS, Settings, require_settings
from .._transfers import delivered, stacked, unpinned
from .cuts import Cuts, checked_cuts, with_scene_numbers
from .guides import ExtraGuides, GuideFrame, Guides
from .masks import Masks
from .painter import Painter
from .sharing import FrameOrShape, exchange, owns
from .stretches import stretches_of

Size = Literal["guide", "keys"]


def checked_keys(
    keyframes: Mapping[int, Picture], *, high_range: bool = False
) -> dict[int, Tensor]:
    """The keyframes as deep frames of one shape, in the order of their numbers."""
    if not isinstance(keyframes, Mapping):
        kind = type(keyframes).__name__
        raise TypeError(f"keyframes: expected a mapping from frame numbers to pictures, got {kind}")
    if not keyframes:
        raise ValueError("keyframes: expected at least one")
    styles = {
        as_int("keyframes", number): as_deep_frame(
            f"keyframes[{number}]", picture, high_range=high_range
        )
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
    guides: Guides,
    styles: dict[int, Tensor],
    cuts: frozenset[int] | None,
    *,
    size: Size,
    settings: Settings,
) -> tuple[dict[int, GuideFrame], list[range]]:
    """Reads the guides once, for the frames under the keys and the extent of each scene."""
    under_keys = {}

    def frames() -> Iterator[GuideFrame]:
        for number, frame in enumerate(guides):
            if number in styles:
                if size == "guide":
                    require_guides_size(f"keyframes[{number}]", styles[number], frame.footage)
                under_keys[number] = frame.copied_to(frame.footage.device)
            yield frame

    scenes, count = [], 0
    numbered = with_scene_numbers(
        frames(), cuts, guide_of=attrgetter("footage"), level_exposure=settings.level_exposure
    )
    for _, scene in groupby(numbered, key=itemgetter(0)):
        length = sum(1 for _ in scene)
        scenes.append(range(count, count + length))
        count += length
    if max(styles) >= count:
        raise IndexError(
            f"keyframes: there is one for frame {max(styles)}, but guide has {count} frames"
        )
    return under_keys, scenes


def interpolated_frames(
    guides: Guides,
    styles: dict[int, Tensor],
    *,
    masks: Masks,
    cuts: frozenset[int] | None,
    settings: Settings,
    device: torch.device | str | None,
    dtype: torch.dtype,
    size: Size,
    ranks: Ranks,
    over_footage: bool = False,
) -> Iterator[Tensor]:
    """The work of `iter_interpolate`, for options that have been checked.

    With `over_footage`, transparent paint is laid over the footage, for an output with no alpha.
    """
    under_keys, scenes = _find_keys_and_scenes(guides, styles, cuts, size=size, settings=settings)
    footage = under_keys[min(styles)].footage
    work_device = choose_device(device, footage)
    masks.start(footage.shape[:2])
    painter = Painter(
        guides,
        styles,
        under_keys,
        masks=masks,
        settings=settings,
        device=work_device,
        dtype=dtype,
        over_footage=over_footage,
    )

    def results() -> Iterator[FrameOrShape]:
        unread = (frame for _, frame in zip(range(scenes[-1].stop), guides, strict=True))
        for stretch in stretches_of(scenes, list(styles)):
            own_guides = islice(unread, len(stretch.frames))
            paints = painter.frames(stretch, own_guides)
            # Paint comes from the frames before, so a process goes through them up to its last own.
            last_own = max((n for n in stretch.frames if owns(ranks, n)), default=-1)
            for number in stretch.frames:
                paint = next(paints) if number <= last_own else None
                if paint is not None and owns(ranks, number):
                    yield painter.finish(*paint)
                else:
                    masks.skip()
                    yield painter.result_shape
            deque(own_guides, maxlen=0)

    yield from delivered(exchange(results(), ranks, work_device, dtype), footage.device)


def _checked_job(
    guide: Frames,
    keyframes: Mapping[int, Picture],
    *,
    mask: Picture | Frames | None,
    cuts: Cuts,
    settings: Settings,
    device: torch.device | str | None,
    group: Group | None,
    extra_guides: ExtraGuides,
    mask_as_alpha: bool,
    dtype: torch.dtype,
    size: Size,
) -> Iterator[Tensor]:
    """Checks the options at once. The frames are made as they are taken."""
    require_settings(settings)
    require_result_dtype(dtype)
    require_choice("size", size, "guide", "keys")
    styles = checked_keys(keyframes, high_range=dtype.is_floating_point)
    masks = Masks(mask, as_alpha=mask_as_alpha)
    given_cuts = checked_cuts(cuts)
    guides = Guides(guide, extra_guides, high_range=dtype.is_floating_point)
    guides.keep_iterators()
    return interpolated_frames(
        guides,
        styles,
        masks=masks,
        cuts=given_cuts,
        settings=settings,
        device=device,
        dtype=dtype,
        size=size,
        ranks=Ranks(group),
    )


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
    extra_guides: ExtraGuides = (),
    mask_as_alpha: bool = False,
    dtype: torch.dtype = FRAME_DTYPE,
    size: Size = "guide",
) -> Iterator[Tensor]:
    """Yields the frames of `interpolate`, in memory that does not depend on their number.

    It reads `guide` twice. An iterator can be read only once, so that is kept whole instead.
    """
    frames = _checked_job(
        guide,
        keyframes,
        mask=mask,
        cuts=cuts,
        settings=settings,
        device=device,
        group=group,
        extra_guides=extra_guides,
        mask_as_alpha=mask_as_alpha,
        dtype=dtype,
        size=size,
    )
    return eagerly(unpinned(frames))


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
    extra_guides: ExtraGuides = (),
    mask_as_alpha: bool = False,
    dtype: torch.dtype = FRAME_DTYPE,
    size: Size = "guide",
) -> Tensor:
    """Paints every frame of `guide` as the keyframes on either side of it are painted.

    `keyframes` maps frame numbers to pictures, which come out unchanged. They have the guide's
    size, unless `size` is "keys": the guides are then resized to theirs. Where `mask` is black the
    guide shows or, if the keys are transparent anywhere, the result is clear. The rest is as for
    `deflicker`.

    Returns:
        [n, H, W, C] with the keys' channels, on the device of `guide`.
    """
    frames = _checked_job(
        guide,
        keyframes,
        mask=mask,
        cuts=cuts,
        settings=settings,
        device=device,
        group=group,
        extra_guides=extra_guides,
        mask_as_alpha=mask_as_alpha,
        dtype=dtype,
        size=size,
    )
    return stacked(frames, guide)
