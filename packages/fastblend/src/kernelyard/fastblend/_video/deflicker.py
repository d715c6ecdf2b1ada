"""Steadying a flickering video with the motion of its original, or with its own."""

from collections.abc import Iterator
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._channels import has_alpha, premultiplied
from .._frames import (
    FRAME_DTYPE,
    Frames,
    Picture,
    as_style,
    beside_guide,
    frames_of,
    require_guides_size,
    require_result_dtype,
)
from .._matching.batches import BatchMatcher
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly, require_choice
from .._settings import DEFAULTS, Settings, beside_weights, require_settings
from .._transfers import delivered, stacked, unpinned, uploaded
from .cuts import Cuts, checked_cuts, with_scene_numbers
from .guides import ExtraGuides, GuideFrame, Guides
from .masks import Masks
from .sharing import FrameOrShape, exchange
from .steadying import Job, scene_results
from .windows import Frame

Mode = Literal["fast", "balanced", "accurate"]
MODES = ("fast", "balanced", "accurate")
_ALONE = Ranks()


class _Input(NamedTuple):
    footage: Tensor  # as given. The cut detector reads this one, so it need not wait for the GPU.
    on_device: Frame


def _paired(
    guides: Guides, style: Frames | None, *, high_range: bool
) -> Iterator[tuple[GuideFrame, Tensor]]:
    if style is None:
        yield from ((guide, guide.footage) for guide in guides)
        return
    for guide, frame in beside_guide(
        "style", guides, frames_of("style", style, high_range=high_range)
    ):
        require_guides_size("style", frame, guide.footage)
        yield guide, frame


def deflickered_frames(
    guides: Guides,
    style: Frames | None,
    *,
    mode: str,
    window: int,
    masks: Masks,
    cuts: frozenset[int] | None,
    settings: Settings,
    device: torch.device | str | None,
    dtype: torch.dtype = FRAME_DTYPE,
    batch_size: int | None = None,
    ranks: Ranks = _ALONE,
) -> Iterator[Tensor]:
    """The work of `iter_deflicker`, for options that have been checked."""
    pairs = _paired(guides, style, high_range=dtype.is_floating_point)
    first_pair = next(pairs, None)
    if first_pair is None:
        return
    first_guide, first_style = first_pair
    height, width, channels = first_style.shape
    work_device = choose_device(device, first_guide.footage)
    with_alpha = settings.premultiply and has_alpha(channels)
    masks.start((height, width))
    job = Job(
        BatchMatcher(
            beside_weights(settings, guides.weights),
            "mean" if mode == "accurate" else "own",
            batch_size,
        ),
        window=window,
        in_blocks=mode == "fast",
        masks=masks,
        ranks=ranks,
        dtype=dtype,
        result_shape=torch.Size([height, width, masks.result_channels(channels)]),
        exposed_channels=first_guide.exposed_channels(settings),
        colours=channels - with_alpha,
    )

    def on_device(guide: GuideFrame, frame: Tensor) -> Frame:
        """It copies, because the cut detector reads the next frame, which may reuse the buffer."""
        guide = guide.copied_to(work_device)
        frame = guide.footage if style is None else uploaded(frame, work_device)
        frame = as_style(frame, dtype)
        frame = premultiplied(frame.float()) if with_alpha else frame
        return Frame(guides.joined(guide, (height, width)), frame)

    def results() -> Iterator[FrameOrShape]:
        inputs = (
            _Input(guide.footage, on_device(guide, frame))
            for guide, frame in chain([first_pair], pairs)
        )
        numbered = with_scene_numbers(
            inputs, cuts, guide_of=attrgetter("footage"), level_exposure=settings.level_exposure
        )
        done = 0
        for _, scene in groupby(numbered, key=itemgetter(0)):
            for result in scene_results((each.on_device for _, each in scene), done, job):
                done += 1
                yield result

    yield from delivered(exchange(results(), ranks, work_device, dtype), first_style.device)


def _checked_job(
    guide: Frames,
    style: Frames | None,
    *,
    mode: Mode,
    window: int,
    mask: Picture | Frames | None,
    cuts: Cuts,
    settings: Settings,
    device: torch.device | str | None,
    group: Group | None,
    extra_guides: ExtraGuides,
    mask_as_alpha: bool,
    dtype: torch.dtype,
) -> Iterator[Tensor]:
    """Checks the options at once. The frames are made as they are taken."""
    require_choice("mode", mode, *MODES)
    require_settings(settings)
    require_result_dtype(dtype)
    return deflickered_frames(
        Guides(guide, extra_guides, high_range=dtype.is_floating_point),
        style,
        mode=mode,
        window=as_int("window", window),
        masks=Masks(mask, as_alpha=mask_as_alpha),
        cuts=checked_cuts(cuts),
        settings=settings,
        device=device,
        dtype=dtype,
        ranks=Ranks(group),
    )


@eager
def iter_deflicker(
    guide: Frames,
    style: Frames | None = None,
    *,
    mode: Mode = "fast",
    window: int = 15,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
    extra_guides: ExtraGuides = (),
    mask_as_alpha: bool = False,
    dtype: torch.dtype = FRAME_DTYPE,
) -> Iterator[Tensor]:
    """Yields the frames of `deflicker`, in memory that does not depend on their number."""
    frames = _checked_job(
        guide,
        style,
        mode=mode,
        window=window,
        mask=mask,
        cuts=cuts,
        settings=settings,
        device=device,
        group=group,
        extra_guides=extra_guides,
        mask_as_alpha=mask_as_alpha,
        dtype=dtype,
    )
    return eagerly(unpinned(frames))


@eager
def deflicker(
    guide: Frames,
    style: Frames | None = None,
    *,
    mode: Mode = "fast",
    window: int = 15,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
    extra_guides: ExtraGuides = (),
    mask_as_alpha: bool = False,
    dtype: torch.dtype = FRAME_DTYPE,
) -> Tensor:
    """Averages each frame of `style` with its neighbours, moved as `guide` moves.

    Args:
        guide, style: as many frames of one size: lists, arrays, tensors or iterators of tensors,
            arrays or PIL images. A frame is [H, W] or [H, W, C]: uint8, uint16, or floats in 0..1.
            With no `style`, the guide itself is steadied, as a time-lapse or an old film needs.
        mode: "fast" shares work between windows, "balanced" matches every pair of frames, and
            "accurate" also draws a window's matches towards one style.
        window: the frames on each side that a frame is averaged with.
        mask: one picture or one for each frame, white where the result replaces `style`. A mask
            that is transparent anywhere goes by its alpha.
        cuts: the frames that start a scene, which no window crosses. `[]` is one scene.
        device: where the work is done; by default, on a GPU if there is one.
        group: `torch.distributed` processes that all make this call. They share the work by
            ranges of 64 frames, and each gets the whole result.
        extra_guides: a (frames, weight) for each further guide, such as depth or edges. Its squared
            differences count `weight` times as much as those of `guide`.
        mask_as_alpha: whether the mask becomes the result's alpha, and `style` does not show.
        dtype: of the result. With uint16 or float32 the style is never rounded to 8 bits, and with
            float32 it may lie past black and white.

    Returns:
        [n, H, W, C], on the device of `style`.
    """
    frames = _checked_job(
        guide,
        style,
        mode=mode,
        window=window,
        mask=mask,
        cuts=cuts,
        settings=settings,
        device=device,
        group=group,
        extra_guides=extra_guides,
        mask_as_alpha=mask_as_alpha,
        dtype=dtype,
    )
    return stacked(frames, guide)
