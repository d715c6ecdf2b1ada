"""Steadying a flickering video with the motion of its original, or with its own."""

from collections.abc import Iterator
from itertools import chain, groupby, islice
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._channels import has_alpha, premultiplied, straight
from .._frames import (
    FRAME_DTYPE,
    WHITE,
    Frames,
    Picture,
    as_levels,
    beside_guide,
    frames_of,
    from_levels,
    in_dtype,
    require_guides_size,
    require_result_dtype,
)
from .._matching.batches import BatchMatcher
from .._matching.exposure import first_exposure
from .._matching.motion import motion_along
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly, require_choice
from .._settings import DEFAULTS, Settings, beside_weights, require_settings
from .._transfers import delivered, stacked, unpinned, uploaded
from .boiling import WARM_UP, SteadyDetail
from .cuts import Cuts, checked_cuts, with_scene_numbers
from .detail import restore_detail
from .guides import ExtraGuides, GuideFrame, Guides
from .masks import Masks
from .sharing import FrameOrShape, exchange, owns
from .windows import Averages, Frame, Windows

Mode = Literal["fast", "balanced", "accurate"]
MODES = ("fast", "balanced", "accurate")
_ALONE = Ranks()
_MOTION_BATCH = 4  # frames


class _Input(NamedTuple):
    footage: Tensor  # as given. The cut detector reads this one, so it need not wait for the GPU.
    on_device: Frame


class _Job(NamedTuple):
    """What stays the same from scene to scene."""

    matcher: BatchMatcher
    window: int
    in_blocks: bool
    masks: Masks
    ranks: Ranks
    dtype: torch.dtype
    result_shape: torch.Size
    exposed_channels: int  # of the guide
    colours: int  # the style's channels that are not alpha

    @property
    def restores_detail(self) -> bool:
        return self.matcher.settings.vote == "sharp" and self.window > 0

    @property
    def steadies_detail(self) -> bool:
        return self.restores_detail and self.matcher.settings.temporal_weight > 0


def _with_motion(frames: Iterator[Frame], job: _Job) -> Iterator[Frame]:
    """Adds to each frame of a scene its motion and, if that is levelled, its exposure."""

    def with_exposure(frame: Frame, exposure: Tensor) -> Frame:
        if not job.exposed_channels:
            return frame
        brightness = frame.style[::4, ::4, : job.colours].mean(dtype=torch.float32)
        return frame._replace(exposure=exposure, brightness=brightness)

    last = next(frames)
    exposure = first_exposure(last.guide)
    yield with_exposure(last, exposure)
    while batch := list(islice(frames, _MOTION_BATCH)):
        motion = motion_along([frame.guide for frame in (last, *batch)], job.exposed_channels)
        for index, last in enumerate(batch):
            exposure = exposure + motion.exposure_steps[index]
            yield with_exposure(last._replace(motion=motion.of_frame(index)), exposure)


def _restored(averages: Averages, job: _Job) -> tuple[Tensor, Tensor, Tensor | None]:
    """The targets and their means as levels with straight alpha, and the colours' lost detail."""
    means, targets, counts = averages
    own = torch.stack([target.style for target in targets]).float()
    visible = own
    if job.colours < own.shape[3]:
        means, own = straight(means), straight(own)
        visible = means.lerp(own, own[..., -1:].clamp(0, WHITE) / WHITE)  # clear pixels hide junk
    if not job.restores_detail or max(counts) == 1:
        return own, means, None
    colours = means[..., : job.colours]
    counts_on_device = uploaded(torch.tensor(counts, device="cpu"), means.device)
    return (
        own,
        means,
        restore_detail(colours, visible[..., : job.colours], counts_on_device) - colours,
    )


def _scene_results(frames: Iterator[Frame], start: int, job: _Job) -> Iterator[FrameOrShape]:
    """Deflickers one scene, whose first frame has the number `start` in the video."""
    if job.window and (job.exposed_channels or job.steadies_detail):
        frames = _with_motion(frames, job)
    windows = Windows(
        frames,
        job.matcher,
        radius=job.window,
        in_blocks=job.in_blocks,
        exposed_channels=job.exposed_channels,
        colours=job.colours,
    )
    warm_up = WARM_UP if job.steadies_detail else 0
    steady, number = SteadyDetail(), start

    def is_wanted(in_scene: int) -> bool:
        return owns(job.ranks, start + in_scene) or owns(job.ranks, start + in_scene + warm_up)

    def skipped() -> torch.Size:
        job.masks.skip()
        return job.result_shape

    def finished(averages: Averages) -> Iterator[FrameOrShape]:
        own, means, details = _restored(averages, job)
        for index, (mean, target) in enumerate(zip(means, averages.targets, strict=True)):
            if details is not None:
                detail = details[index]
                if job.steadies_detail:
                    detail = steady.next(number + index, detail, target.motion)
                mean[..., : job.colours] += detail
            if not owns(job.ranks, number + index):
                yield skipped()
                continue
            masked = job.masks.apply(mean, own[index], premultiply=job.matcher.settings.premultiply)
            yield from_levels(masked, job.dtype)

    for averages in windows.averages(is_wanted):
        results = [skipped()] if averages is None else list(finished(averages))
        number += len(results)
        del averages  # so that the next ones can have their memory
        yield from results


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
    job = _Job(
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
        frame = in_dtype(frame, dtype) if dtype == FRAME_DTYPE else as_levels(frame)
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
            for result in _scene_results((each.on_device for _, each in scene), done, job):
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
