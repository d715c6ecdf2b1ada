"""How long to train a capture, and with how many Gaussians."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from .._captures.capture import View


class Effort(NamedTuple):
    steps: int
    gaussians: int


Quality = Literal["draft", "normal", "best"]
# What each quality multiplies the steps and the Gaussians of "normal" by.
QUALITIES = {"draft": (0.3, 0.6), "normal": (1, 1), "best": (2.7, 2.3)}
_STEPS_PER_ROOT_OF_VIEWS = 700
_GAUSSIANS_PER_MEGAPIXEL = 14_500  # of the first; further pixels show more and more of the same
_PIXELS_EXPONENT = 0.75
_LEAST, _MOST = Effort(500, 2000), Effort(60_000, 3_000_000)
_SAMPLED_VIEWS = 16


def _share_of_subject(view: View) -> float:
    """Of the view's pixels, those that are neither masked nor transparent."""
    shown = view.image.new_ones(()).bool() if view.mask is None else view.mask
    if view.alpha is not None:
        shown = shown & (view.alpha > 0)
    share = int(shown.count_nonzero()) / shown.numel()
    view._let_go()
    return share


def effort_for(views: Sequence[View], quality: Quality) -> Effort:
    sample = views[:: math.ceil(len(views) / _SAMPLED_VIEWS)]
    share = sum(map(_share_of_subject, sample)) / len(sample)
    megapixels = share * sum(view.camera.width * view.camera.height for view in views) / 1e6
    more_steps, more_gaussians = QUALITIES[quality]
    steps = more_steps * _STEPS_PER_ROOT_OF_VIEWS * math.sqrt(len(views))
    gaussians = more_gaussians * _GAUSSIANS_PER_MEGAPIXEL * megapixels**_PIXELS_EXPONENT
    return Effort(
        steps=min(max(round(steps / 100) * 100, _LEAST.steps), _MOST.steps),
        gaussians=min(max(round(gaussians / 1000) * 1000, _LEAST.gaussians), _MOST.gaussians),
    )
