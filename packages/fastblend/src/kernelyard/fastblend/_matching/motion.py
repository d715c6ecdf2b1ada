"""How a clip moves from frame to frame, to a fraction of a pixel, and how its exposure changes.

PatchMatch finds patches that look alike, wherever they are. Carrying paint needs where each pixel
really was, which is optical flow. Nothing here waits for the device.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, grid_sample, interpolate

from .._frames import WHITE
from .._ops.motion import blur, improve_flow
from .cancelling import stop_if_cancelled
from .exposure import exposure_steps

_MOST_SIDE = 600  # a frame is halved until its shorter side is within this
_LEAST_SIDE = 12  # of the pyramid's coarsest level
_STEPS = 4  # at each level
_WINDOW_RADIUS = 4
_STIFFNESS = 1.0
_TOLERANCE = 10.0
_TEXTURE_ALLOWANCE = 3.0


class Warp(NamedTuple):
    """The motion of n frames at their full size, ready to move pictures."""

    grid: Tensor  # [n, H, W, 2], as `grid_sample` takes it
    confidence: Tensor  # [n, 1, H, W] in 0..1; it is low where something new comes into view

    def of_frame(self, index: int) -> "Warp":
        return Warp(self.grid[index : index + 1], self.confidence[index : index + 1])

    def moved(self, planes: Tensor, mode: str = "bicubic") -> Tensor:
        """Brings planes [n, C, H, W] of the frames before to where these frames show them."""
        return _moved(planes, self.grid, mode)


class Motion(NamedTuple):
    """How each of n frames follows from the one before it. Its planes may be smaller than they."""

    flow: Tensor  # [n, 2, h, w], as `_ops.motion` describes it
    mismatch: Tensor  # [n, 1, h, w]: the mean squared levels that flow and gain leave unexplained
    exposure_steps: Tensor  # [n, C + 1], as `exposure` describes them

    def of_frame(self, index: int) -> "Motion":
        return Motion(*(part[index : index + 1] for part in self))

    def warp(self, size: Sequence[int], tolerance: float) -> Warp:
        """`tolerance` is the mismatch, in levels, at which confidence has fallen to a half."""
        grid = _grid(_enlarged(self.flow, size))
        confidence = _enlarged(1 / (1 + (self.mismatch / tolerance**2).square()), size)
        return Warp(grid, confidence * _is_inside(grid))


def _enlarged(planes: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(planes.shape[2:]) == tuple(size):
        return planes
    return interpolate(planes, tuple(size), mode="bilinear")  # type: ignore[no-any-return, unused-ignore]


def _halved(planes: Tensor) -> Tensor:
    height, width = planes.shape[2:]
    return adaptive_avg_pool2d(planes, (height // 2, width // 2))


def _grid(flow: Tensor) -> Tensor:
    down, across = (
        torch.linspace(1 / side - 1, 1 - 1 / side, side, dtype=flow.dtype, device=flow.device)
        for side in flow.shape[2:]
    )
    return torch.stack([across.add(flow[:, 0], alpha=2), down[:, None].add(flow[:, 1], alpha=2)], 3)


def _is_inside(grid: Tensor) -> Tensor:
    across, down = (grid.abs() <= 1).unbind(3)
    return (across & down)[:, None]


def _moved(planes: Tensor, grid: Tensor, mode: str) -> Tensor:
    return grid_sample(planes, grid, mode, padding_mode="border", align_corners=False)


def _flow(frames: Tensor) -> Tensor:
    """From coarse to fine. Only local contrast is compared, so a change of light moves nothing."""
    steps = _STEPS
    if min(frames.shape[2:]) >= 2 * _LEAST_SIDE:
        flow = _enlarged(_flow(_halved(frames)), frames.shape[2:])
    else:
        flow = frames.new_zeros((len(frames) - 1, 2, *frames.shape[2:]))
        steps *= 2  # it starts from nothing
    contrast = frames - blur(frames, _WINDOW_RADIUS)
    before, after = contrast[:-1], contrast[1:].clone()  # a copy is aligned as the kernel needs
    for _ in range(steps):
        stop_if_cancelled()
        improve_flow(
            before, after, flow, radius=_WINDOW_RADIUS, stiffness=_STIFFNESS, tolerance=_TOLERANCE
        )
    return flow


def motion_along(frames: Sequence[Tensor], exposed_channels: int) -> Motion:
    """The motion of each of some guide frames [H, W, C] but the first.

    Exposure is measured in the first `exposed_channels`. The rest, such as depth, have none.
    """
    planes = torch.stack(list(frames)).movedim(3, 1)
    planes = planes.to(torch.float32, memory_format=torch.contiguous_format)
    while min(planes.shape[2:]) > _MOST_SIDE:
        planes = _halved(planes)
    flow = _flow(planes)
    grid = _grid(flow)
    before, after = _moved(planes[:-1], grid, "bilinear"), planes[1:]
    steps = planes.new_zeros((len(after), after.shape[1] + 1))
    if exposed_channels:
        exposed = slice(exposed_channels)
        steps[:, exposed], steps[:, -1] = exposure_steps(
            before[:, exposed], after[:, exposed], _is_inside(grid)
        )
        before = (before * steps[:, :-1, None, None].exp()).clamp_(max=WHITE)
    # Fine texture never lines up exactly, however right the flow is.
    texture = (after - blur(after, 1)).square_()
    mismatch = (before - after).square_().sub_(texture, alpha=_TEXTURE_ALLOWANCE)
    mismatch = blur(mismatch.mean(1, keepdim=True), 2).clamp_(min=0)
    return Motion(flow, mismatch, steps)
