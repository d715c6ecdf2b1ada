"""How a clip's exposure changes, and the gains that undo that before two frames are compared.

A step from one frame to the next is the logarithm of each channel's gain, and then a doubt: how
far the pixels scatter around those gains. A frame's exposure is the sum of the steps up to it.
"""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._frames import WHITE

# In moving footage, shading changes a patch by this share anyway. Levelling a smaller change of
# exposure would gain nothing, and would follow the errors that add up along a clip.
MOST_DOUBT = 0.04

_THUMBNAIL_SIDE = 48  # the shorter one
_DARK = 0.25  # the share of the mean brightness under which a pixel says little of exposure
_CLIPPED = WHITE - 5
_TOLERANCE = 2.0  # the levels off the median gain at which a pixel counts a quarter
_BLACK = 0.25  # levels, added so that a black frame still has an exposure
_TINY = 1e-12


def first_exposure(guide: Tensor) -> Tensor:
    """That of the frame [H, W, C] from which the steps are counted."""
    return guide.new_zeros(guide.shape[2] + 1, dtype=torch.float32)


def exposure_steps(before: Tensor, after: Tensor, is_inside: Tensor) -> tuple[Tensor, Tensor]:
    """The log gains [n, C] and doubts [n] between planes whose pixels correspond where inside."""
    height, width = after.shape[2:]
    step = max(1, min(height, width) // _THUMBNAIL_SIDE)
    before, after, share_inside = (
        adaptive_avg_pool2d(each, (height // step, width // step)).flatten(2)
        for each in (before, after, is_inside.float())
    )
    brighter = torch.maximum(before, after)
    usable = (
        (brighter > _DARK * brighter.mean(2, True)) & (brighter < _CLIPPED) & (share_inside == 1)
    )
    before, after = before + _BLACK, after + _BLACK
    ratios = (after / before).where(usable, torch.nan)
    median = ratios.nanquantile(0.5, 2, keepdim=True).nan_to_num(1)
    # A median moves in whole levels, and would miss a slow drift. So it only picks the pixels.
    residuals = (after - median * before).abs_()
    weights = usable / (1 + (residuals / _TOLERANCE).square()).square()
    was, now = ((weights * each).sum(2) + _TINY for each in (before, after))
    log_gains = (now / was).log()
    scatter = (residuals * usable).sum(2) / (
        (torch.maximum(after, median * before) * usable).sum(2) + _TINY
    )
    # Where the flow has lost the picture, a gain counts only if it stands out from the scatter.
    trust = (log_gains.abs() / (scatter - MOST_DOUBT).clamp(min=_TINY) - 1).clamp_(0, 1)
    return log_gains * trust, scatter.mean(1)


def gains_between(sources: Tensor, targets: Tensor) -> Tensor:
    """The gains [n, C] that bring frames of these exposures [n, C + 1] to those others."""
    change = targets - sources
    log_gains, doubt = change[:, :-1], change[:, -1:].abs().clamp(_TINY, MOST_DOUBT)
    certainty = (log_gains.abs().amax(1, keepdim=True) / doubt - 1).clamp_(0, 1)
    return (log_gains * certainty).exp_()
