"""Blurring, and one step of optical flow. Neither waits for the device.

Pictures are planes, [B, C, H, W] float32. A flow is [B, 2, H, W]: where each pixel was in the
picture before, across and then down, as a fraction of the width and the height.
"""

import torch
from torch import Tensor

from .. import _C

_EQUATION_PLANES = 5  # as in csrc/motion.h


def blur(planes: Tensor, radius: int, *, tent: bool = False) -> Tensor:
    """The mean of each pixel's square, of which only the part inside the picture counts.

    With `tent`, the weights fall linearly from the centre along each axis.
    """
    planes = planes.contiguous()
    result = torch.empty_like(planes)
    _C.blur(planes, radius, tent, torch.empty_like(planes), result)
    return result


def improve_flow(
    before: Tensor, after: Tensor, flow: Tensor, *, radius: int, stiffness: float, tolerance: float
) -> None:
    """Takes one step of Lucas and Kanade's method, in place, with a tent for its window.

    Args:
        stiffness: the pull towards the window's mean flow, in squared levels per pixel.
        tolerance: the difference in levels at which a pixel counts half.
    """
    equations = flow.new_empty((len(flow), _EQUATION_PLANES, *flow.shape[2:]))
    _C.linearise(before, after, flow, stiffness, tolerance, equations)
    _C.blur(equations, radius, True, torch.empty_like(equations), equations)
    _C.solve(equations, flow)
