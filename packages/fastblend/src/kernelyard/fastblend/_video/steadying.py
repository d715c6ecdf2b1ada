"""Deflickering one scene: its motion, its windows' averages, and the detail that they lose."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from .._channels import straight
from .._frames import (
    WHITE,
    from_levels,
)
from .._matching.batches import BatchMatcher
from .._matching.exposure import first_exposure
from .._matching.motion import motion_along
from .._runtime import Ranks
from .._transfers import uploaded
from .boiling import WARM_UP, SteadyDetail
from .detail import restore_detail
from .masks import Masks
from .sharing import FrameOrShape, owns
from .windows import Averages, Frame, Windows

_MOTION_BATCH = 4  # frames


class Job(NamedTuple):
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


def _with_motion(frames: Iterator[Frame], job: Job) -> Iterator[Frame]:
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


def _restored(averages: Averages, job: Job) -> tuple[Tensor, Tensor, Tensor | None]:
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


def scene_results(frames: Iterator[Frame], start: int, job: Job) -> Iterator[FrameOrShape]:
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
