"""The motorcycle of the Middlebury 2014 stereo benchmark (Scharstein et al.), from scikit-image."""

import math
from typing import NamedTuple

import torch
from skimage.data import stereo_motorcycle
from torch import Tensor

FOCAL = 994.978  # in pixels
CENTRE = (311.193, 254.877)  # the left camera's principal point, as x and y in pixels
CENTRE_SHIFT = 31.086  # how far to the right of that the right camera's lies, in pixels
BASELINE = 0.193001  # between the cameras, in metres


class Stereo(NamedTuple):
    left: Tensor  # [H, W, 3] in 0..1
    right: Tensor
    disparity: Tensor  # [H, W]; not finite where the truth is unknown

    def pixels(self) -> Tensor:
        """[H, W, 2] of (row, column)."""
        axes = (torch.arange(size, device=self.left.device) for size in self.disparity.shape)
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)

    def cloud(self, step: int) -> tuple[Tensor, Tensor]:
        """Every `step`-th known pixel as a point in the left camera's frame, and its colour."""
        depth = (FOCAL * BASELINE / (self.disparity + CENTRE_SHIFT))[..., None]
        rays = (self.pixels().flip(-1) + 0.5 - depth.new_tensor(CENTRE)) / FOCAL
        known = self.disparity[::step, ::step].isfinite()
        points = torch.cat([rays * depth, depth], -1)
        return points[::step, ::step][known], self.left[::step, ::step][known]


def intrinsics(centre_shift: float = 0) -> Tensor:
    """The left camera's matrix or, with CENTRE_SHIFT, the right one's."""
    x, y = CENTRE
    return torch.tensor([[FOCAL, 0, x + centre_shift], [0, FOCAL, y], [0, 0, 1]])


def turned(angle: float) -> Tensor:
    """The view matrix of the left camera, swung about the motorcycle."""
    cos, sin = math.cos(angle), math.sin(angle)
    pivot = torch.tensor([0, 0, 2.6])
    viewmat = torch.tensor([[cos, 0, -sin, 0], [0, 1, 0, 0], [sin, 0, cos, 0], [0, 0, 0, 1]])
    viewmat[:3, 3] = pivot - viewmat[:3, :3] @ pivot
    return viewmat


def load(device: torch.device) -> Stereo:
    left, right, disparity = (torch.tensor(x, device=device).float() for x in stereo_motorcycle())
    return Stereo(left / 255, right / 255, disparity)
