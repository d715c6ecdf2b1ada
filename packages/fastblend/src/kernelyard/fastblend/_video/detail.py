"""Gives back the fine detail that averaging a window's frames takes away.

What a frame has and its average lacks is flicker plus lost detail. Flicker is spread evenly over a
frame, and lost detail gathers at edges, so the median of their energy measures the flicker, and a
Wiener filter keeps what stands above that. Only the style is read: nothing comes from the guide.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

# In units of the flicker's energy: what counts as detail in a frame, and in the average.
_OWN_THRESHOLD, _MEAN_THRESHOLD = 1.3, 1.5
_CALMING = 0.5  # the share of the average's remaining grain that is removed
# Detail that lies under the flicker cannot be found. Sure detail is raised by up to this instead.
_MOST_GAIN, _KNEE = 0.38, 4.0
_TINY = 1e-3


def _box(images: Tensor, side: int) -> Tensor:
    return avg_pool2d(images, side, 1, side // 2, count_include_pad=False)


def _fine(images: Tensor, passes: int) -> tuple[Tensor, Tensor]:
    """What blurring would remove, as brightness and colour."""
    blurred = images
    for _ in range(passes):
        blurred = _box(blurred, 3)
    fine = images - blurred
    brightness = fine.mean(1, keepdim=True)
    return brightness, fine - brightness


def _per_frame(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3), keepdim=True)


def _energy(band: Tensor) -> Tensor:
    return _box(band.square().mean(1, keepdim=True), 5)


def _typical(energy: Tensor) -> Tensor:
    """Black bars and other still parts say nothing of the flicker in the rest."""
    some = energy[..., ::4, ::4].flatten(1)
    medians = some.where(some > _TINY, torch.nan).nanquantile(0.5, 1, interpolation="lower")
    return medians.nan_to_num(0).view(-1, 1, 1, 1)


def _above(band: Tensor, floor: Tensor) -> Tensor:
    return band * (1 - floor / (_energy(band) + _TINY)).clamp_(min=0)


def restore_detail(means: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """`means` [n, H, W, C] are averages of `counts` [n] frames each, `frames` among them."""
    result = means.movedim(3, 1).contiguous()
    others = (counts - 1).clamp(min=1).view(-1, 1, 1, 1)
    bands = zip(_fine(frames.movedim(3, 1) - result, 3), _fine(result, 2), strict=True)
    for lost, kept in bands:
        flicker = _typical(_energy(lost))
        sure = _above(kept, _MEAN_THRESHOLD * flicker / others)
        # The part of the loss that is a plain weakening of what was kept, by least squares.
        strength = _per_frame(sure.square()) + _TINY
        weakened = _per_frame(lost * sure) / strength * sure
        found = weakened + _above(lost - weakened, _OWN_THRESHOLD * flicker)
        gain = _MOST_GAIN * flicker / (flicker + _KNEE * strength)
        result = result + found + gain * (sure + found) - _CALMING * (kept - sure)
    return result.movedim(1, 3)
