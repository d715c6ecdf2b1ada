"""How long to train a capture, and with how many Gaussians."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

from .._captures.capture import View
from .views import sample_of


class Effort(NamedTuple):
    steps: int
    gaussians: int


Quality = Literal["draft", "normal", "best"]
# What each quality multiplies the steps and the Gaussians of "normal" by.
QUALITIES = {"draft": (0.27, 0.6), "normal": (1, 1), "best": (3.2, 2.45)}
_STEPS_PER_ROOT_OF_VIEWS = 700
_MOST_EPOCHS = 180  # past so many sights of each photograph, a scene only learns them by heart
_GAUSSIANS_PER_MEGAPIXEL = 14_500  # of the first; further pixels show more and more of the same
_PIXELS_EXPONENT = 0.75
# Fine texture, such as grass or carpet, takes up to so many times more Gaussians than a room.
_EDGE_LEVELS, _USUAL_EDGES, _MOST_DETAIL = 8, 0.32, 3
_LEAST, _MOST = Effort(500, 2000), Effort(60_000, 3_000_000)
_SAMPLED_VIEWS, _SAMPLED_PIXELS = 16, 2**18


def _content_of(view: View) -> tuple[float, float]:
    """The shares of its pixels that are neither masked nor transparent, and that are edges too."""
    green = view.image[..., 1]
    every = max(1, green.numel() // _SAMPLED_PIXELS)  # so many rows
    rows, rows_below = green[::every].short(), green[1::every].short()
    shown = torch.ones_like(rows, dtype=torch.bool)
    if view.mask is not None:
        shown &= view.mask[::every].to(rows.device)
    if view.alpha is not None:
        shown &= view.alpha[::every].to(rows.device) > 0
    view._let_go()
    paired = slice(len(rows_below))
    contrast = torch.maximum((rows_below - rows[paired])[:, 1:].abs(), rows_below.diff().abs())
    edges = (contrast > _EDGE_LEVELS) & shown[paired, 1:]
    return int(shown.count_nonzero()) / shown.numel(), int(edges.count_nonzero()) / shown.numel()


def effort_for(views: Sequence[View], quality: Quality) -> Effort:
    sample = sample_of(views, _SAMPLED_VIEWS)
    share, edges = map(statistics.fmean, zip(*map(_content_of, sample), strict=True))
    detail = min(max(edges / share / _USUAL_EDGES, 1) ** 2, _MOST_DETAIL) if share else 1
    megapixels = share * sum(view.camera.width * view.camera.height for view in views) / 1e6
    more_steps, more_gaussians = QUALITIES[quality]
    normal_steps = _STEPS_PER_ROOT_OF_VIEWS * math.sqrt(len(views))
    steps = min(more_steps * normal_steps, max(normal_steps, _MOST_EPOCHS * len(views)))
    gaussians = more_gaussians * detail * _GAUSSIANS_PER_MEGAPIXEL * megapixels**_PIXELS_EXPONENT
    return Effort(
        steps=min(max(round(steps / 100) * 100, _LEAST.steps), _MOST.steps),
        gaussians=min(max(round(gaussians / 1000) * 1000, _LEAST.gaussians), _MOST.gaussians),
    )
