"""Keeps restored detail from boiling.

Where each frame has its own brush strokes, `restore_detail` takes them for detail and gives them
back. That shows in how little a frame's detail agrees with that of the frame before. Such detail is
carried along the motion and renewed only slowly, at the strength that the frame's own has.
"""

import torch
from torch import Tensor

from .._matching.motion import Motion, Warp
from .._ops.motion import blur
from .sharing import FRAMES_IN_RANGE

# So that processes agree, a range of frames remembers only this many of those before it.
WARM_UP = 8

_MOST_CARRIED = 0.8  # the share of a frame's detail that comes from the frame before
# From frame to frame, true detail correlates by about 0.5, and strokes that boil by about -0.1.
_BOILING, _STEADY = 0.1, 0.35
_INVERTED = -0.9  # and one texture, whose contrast flickers, by nearly 1 or -1
_TOLERANCE = 16.0  # levels; see `Motion.warp`
_ENERGY_RADIUS = 14
_MOST_GAIN = 1.6
_TINY = 1e-2  # an energy that counts as none


def _energy(detail: Tensor) -> Tensor:
    return blur(detail.square().mean(1, keepdim=True), _ENERGY_RADIUS, tent=True) + _TINY


def _carried_share(own: Tensor, own_before: Tensor, warp: Warp) -> Tensor:
    """[1, 1, H, W]: how much of the detail at each pixel is to come from the frame before."""
    now, before = own * warp.confidence, warp.moved(own_before) * warp.confidence
    strength = torch.linalg.vector_norm(now) * torch.linalg.vector_norm(before)
    correlation = ((now * before).sum() + _TINY) / (strength + _TINY)
    boiling = ((_STEADY - correlation) / (_STEADY - _BOILING)).clamp(0, 1)
    boiling = boiling * ((correlation - _INVERTED) / (_STEADY - _BOILING)).clamp(0, 1)
    return _MOST_CARRIED * boiling * warp.confidence  # type: ignore[no-any-return, unused-ignore]


class SteadyDetail:
    """The detail of one scene's frames, which it is given in order."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._own = torch.empty(0)
        # The detail as it is shown and, in a warm-up, as the next range is going to show it.
        self._carried: list[Tensor] = []

    def next(self, number: int, detail: Tensor, motion: Motion | None) -> Tensor:
        """Steadies what was restored, [H, W, C], of the frame with this number in the video."""
        own = detail.movedim(2, 0)[None]
        if motion is None or self._number != number - 1:
            self._carried = [own]
        else:
            warp = motion.warp(own.shape[2:], _TOLERANCE)
            share, energy = _carried_share(own, self._own, warp), _energy(own)
            mixed = [own.lerp(warp.moved(each), share) for each in self._carried]
            # Unrelated strokes weaken each other in a mix.
            self._carried = [
                x * (energy / _energy(x)).sqrt_().clamp_(max=_MOST_GAIN) for x in mixed
            ]
        if number % FRAMES_IN_RANGE == FRAMES_IN_RANGE - WARM_UP:
            self._carried = [self._carried[0], own]
        elif number % FRAMES_IN_RANGE == 0:
            self._carried = self._carried[-1:]
        self._number, self._own = number, own
        return self._carried[0][0].movedim(0, 2)
