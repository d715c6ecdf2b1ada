"""Tells a fade, which deflickering must keep, from flicker.

A window's average is as bright as its frames are on the whole. That is right for flicker, and wrong
where the light really changes. A change is real if the guide's exposure makes it, and makes it
smoothly. It is passed on as far as the style's brightness goes along with it.
"""

import torch
from torch import Tensor

from .._matching.exposure import MOST_DOUBT

_MOST_RESPONSE = 2.5  # of the style to the guide, as across a display's gamma
_TINY = 1e-6


def _beyond_flicker(change: Tensor, roughness: Tensor) -> Tensor:
    """From 0 for a change [n] that is no larger than a step or a spike makes, to 1."""
    return ((change.max() - change.min() - MOST_DOUBT) / (roughness + _TINY) - 1).clamp(0, 1)


def fade_gain(exposures: Tensor, brightness: Tensor, target: int) -> Tensor:
    """What a window's average must be multiplied by to be as bright as its target should be.

    Args:
        exposures: [n, C], n >= 3: those of the window's guides, as logarithms.
        brightness: [n]: the mean level of each of its styles.
        target: its place in the window.
    """
    light = (exposures - exposures.max()).exp().mean(1)
    light = light / light.mean() - 1
    roughness = light.diff(n=2).abs().max()
    times = torch.linspace(-1, 1, len(light), dtype=light.dtype, device=light.device)
    line = times * ((times * light).sum() / times.square().sum())
    # A straight fade can stand out from flicker in which its bends are lost.
    bends = light - line
    # A fade goes one way, or down and up again. The beat of a lamp is smooth too, but goes on.
    swings = light.diff().abs().sum() / (light.max() - light.min() + _TINY)
    of_bends = _beyond_flicker(bends, roughness) * (3 - swings).clamp(0, 1)
    of_line = torch.maximum(_beyond_flicker(line, roughness), of_bends)
    real = line[target] * of_line + bends[target] * of_bends
    followed = brightness / (brightness.mean() + _TINY)
    response = (followed * light).sum() / (light.square().sum() + _TINY)
    return (1 + response.clamp(0, _MOST_RESPONSE) * real).clamp(min=0)
