"""Steadying a flickering video with the motion of its steady original."""

from collections.abc import Callable, Iterator
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._frames import Frames, Picture, paired_frames, stacked, uploaded
from .._matching.batches import BatchMatcher
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly, require_choice
from .._settings import DEFAULTS, Settings, require_settings
from .cuts import Cuts, checked_cuts, with_scene_numbers
from .detail import restore_detail
from .masks import Masks
from .sharing import FrameOrShape, exchange, owns
from .windows import Averages, Frame, Windows

Mode = Literal["fast", "balanced", "accurate"]
MODES = ("fast", "balanced", "accurate")
_ALONE = Ranks()


class _Input(NamedTuple):
    given_guide: Tensor  # the cut detector reads this one, so it need not wait for the GPU
    on_device: Frame


def _finish(averages: Averages, masks: Masks, *, sharp: bool) -> list[Tensor]:
    """Makes frames of the averages: restores their detail, applies the masks, and rounds."""
    means, own_styles, counts = averages
    if sharp and max(counts) > 1:
        counts_on_device = uploaded(torch.tensor(counts, device="cpu"), means.device)
        means = restore_detail(means, own_styles, counts_on_device)
    return [masks.apply(mean, style) for mean, style in zip(means, own_styles, strict=True)]


def _ownership_in_scene(ranks: Ranks, scene_start: int) -> Callable[[int], bool]:
    """`owns`, for frames that are numbered from the start of their scene."""
    return lambda number: owns(ranks, scene_start + number)


def deflickered_frames(
    guide: Frames,
    style: Frames,
    *,
    mode: str,
    window: int,
    masks: Masks,
    cuts: frozenset[int] | None,
    settings: Settings,
    device: torch.device | str | None,
    batch_size: int | None = None,
    ranks: Ranks = _ALONE,
) -> Iterator[Tensor]:
    """The work of `iter_deflicker`, for options that have been checked."""
    pairs = paired_frames(guide, style)
    first_pair = next(pairs, None)
    if first_pair is None:
        return
    first_guide, first_style = first_pair
    work_device = choose_device(device, first_guide)
    matcher = BatchMatcher(settings, "mean" if mode == "accurate" else "own", batch_size)
    # A frame is copied before the cut detector reads the next, which may reuse its buffer.
    inputs = (
        _Input(guide, Frame(uploaded(guide, work_device), uploaded(style, work_device)))
        for guide, style in chain([first_pair], pairs)
    )

    def results() -> Iterator[FrameOrShape]:
        done = 0
        numbered = with_scene_numbers(inputs, cuts, guide_of=attrgetter("given_guide"))
        for _, scene in groupby(numbered, key=itemgetter(0)):
            frames = (each.on_device for _, each in scene)
            windows = Windows(frames, matcher, radius=window, in_blocks=mode == "fast")
            for averages in windows.averages(_ownership_in_scene(ranks, done)):
                if averages is None:
                    masks.skip()
                    done += 1
                    yield first_style.shape
                    continue
                finished = _finish(averages, masks, sharp=settings.vote == "sharp")
                done += len(finished)
                del averages  # so that the next ones can have their memory
                yield from finished

    for frame in exchange(results(), ranks, work_device):
        yield frame.to(first_style.device)


@eager
def iter_deflicker(
    guide: Frames,
    style: Frames,
    *,
    mode: Mode = "fast",
    window: int = 15,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
) -> Iterator[Tensor]:
    """Yields the frames of `deflicker`, in memory that does not depend on their number."""
    require_choice("mode", mode, *MODES)
    require_settings(settings)
    frames = deflickered_frames(
        guide,
        style,
        mode=mode,
        window=as_int("window", window),
        masks=Masks(mask),
        cuts=checked_cuts(cuts),
        settings=settings,
        device=device,
        ranks=Ranks(group),
    )
    return eagerly(frames)


@eager
def deflicker(
    guide: Frames,
    style: Frames,
    *,
    mode: Mode = "fast",
    window: int = 15,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
) -> Tensor:
    """Averages each frame of `style` with its neighbours, moved as `guide` moves.

    Args:
        guide, style: as many frames of one size: lists, arrays, tensors or iterators of tensors,
            arrays or PIL images. A frame is [H, W] or [H, W, C]: uint8, uint16, or floats in 0..1.
        mode: "fast" shares work between windows, "balanced" matches every pair of frames, and
            "accurate" also draws a window's matches towards one style.
        window: the frames on each side that a frame is averaged with.
        mask: one picture or one for each frame, white where the result replaces `style`.
        cuts: the frames that start a scene, which no window crosses. `[]` is one scene.
        device: where the work is done; by default, on a GPU if there is one.
        group: `torch.distributed` processes that all make this call. They share the work by
            ranges of 64 frames, and each gets the whole result.

    Returns:
        [n, H, W, C] uint8, on the device of `style`.
    """
    frames = iter_deflicker(
        guide,
        style,
        mode=mode,
        window=window,
        mask=mask,
        cuts=cuts,
        settings=settings,
        device=device,
        group=group,
    )
    return stacked(frames)
