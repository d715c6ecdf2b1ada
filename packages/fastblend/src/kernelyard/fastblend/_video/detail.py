"""Gives back the fine detail that averaging a window's frames takes away.

What a frame has and its average lacks is flicker plus lost detail. Flicker is spread evenly over a
frame, and lost detail gathers at edges, so the median of their energy measures the flicker, and a
Wiener filter keeps what stands above that. Only the style is read: nothing comes from the guide.

Tensors are [n, C, H, W] between the first and the last line of `restore_detail`.
"""

import torch
from torch import Tensor

from .._ops.motion import blur

# What counts as detail, in units of the flicker's energy.
_THRESHOLD_IN_FRAME = 1.3
_THRESHOLD_IN_AVERAGE = 1.5
_GRAIN_REMOVED = 0.5  # the share of what is left in the average below its threshold
# Detail that lies under the flicker cannot be found, so sure detail is amplified in its place.
_MOST_GAIN = 0.38
_HALF_GAIN_AT = 4.0  # the ratio of the flicker's energy to the detail's that gets half that gain
_TINY = 1e-3  # an energy that counts as none


def _fine_bands(images: Tensor, blur_passes: int) -> tuple[Tensor, Tensor]:
    """What blurring would remove, split into brightness and colour."""
    blurred = images
    for _ in range(blur_passes):
        blurred = blur(blurred, radius=1)
    fine = images - blurred
    brightness = fine.mean(1, keepdim=True)
    return brightness, fine - brightness


def _frame_means(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3), keepdim=True)


def _local_energy(band: Tensor) -> Tensor:
    return blur(band.square().mean(1, keepdim=True), radius=2)


def _median_energy(band: Tensor) -> Tensor:
    """For each frame. Black bars and other still parts are left out: they never flicker."""
    samples = _local_energy(band)[..., ::4, ::4].flatten(1)
    moving = samples.where(samples > _TINY, torch.nan)
    medians = moving.nanquantile(0.5, 1, interpolation="lower")
    return medians.nan_to_num(0).view(-1, 1, 1, 1)


def _wiener_filter(band: Tensor, noise_energy: Tensor) -> Tensor:
    """The part of a band that stands above the noise."""
    return band * (1 - noise_energy / (_local_energy(band) + _TINY)).clamp_(min=0)


def restore_detail(means: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """Returns `means` [n, H, W, C] with their detail restored.

    Each mean is the average of `counts` [n] frames, one of which is the same row of `frames`.
    """
    result = means.movedim(3, 1).contiguous()
    other_frames = (counts - 1).clamp(min=1).view(-1, 1, 1, 1)
    lost_bands = _fine_bands(frames.movedim(3, 1).contiguous() - result, blur_passes=3)
    kept_bands = _fine_bands(result, blur_passes=2)
    for lost, kept in zip(lost_bands, kept_bands, strict=True):
        flicker = _median_energy(lost)
        sure = _wiener_filter(kept, _THRESHOLD_IN_AVERAGE * flicker / other_frames)
        sure_energy = _frame_means(sure.square()) + _TINY
        # The part of the loss that is a plain weakening of what was kept, by least squares.
        weakened = _frame_means(lost * sure) / sure_energy * sure
        found = weakened + _wiener_filter(lost - weakened, _THRESHOLD_IN_FRAME * flicker)
        gain = _MOST_GAIN * flicker / (flicker + _HALF_GAIN_AT * sure_energy)
        result = result + found + gain * (sure + found) - _GRAIN_REMOVED * (kept - sure)
    return result.movedim(1, 3)
