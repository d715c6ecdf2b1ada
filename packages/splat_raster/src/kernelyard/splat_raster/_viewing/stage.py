"""The coordinates in which a browser is shown a scene."""

from typing import NamedTuple

import torch
from torch import Tensor

from .orbit import Orbit

DISTANCE = 10.0  # from the first camera to its target, on the stage


class Stage(NamedTuple):
    """The subject is at its origin, z is up, and the first camera is `DISTANCE` away.

    The browser's controls and its half-precision numbers then suit a scene in any unit.
    """

    axes: Tensor
    """[3, 3] float64: the stage's axes as rows, in the scene's coordinates."""
    centre: Tensor
    unit: float
    """The scene's length that is 1 on the stage."""

    @classmethod
    def around(cls, orbit: Orbit) -> "Stage":
        eye, target, up = torch.tensor([orbit.eye, orbit.target, orbit.up], dtype=torch.float64)
        right = up.cross(eye - target, 0)
        axes = torch.stack([right, up.cross(right, 0), up])
        unit = float((eye - target).norm()) / DISTANCE
        return cls(axes / axes.norm(dim=1, keepdim=True), target, unit)

    def from_scene(self, points: Tensor) -> Tensor:
        return (points.double() - self.centre) @ self.axes.T / self.unit

    def to_scene(self, points: Tensor) -> Tensor:
        return self.centre + self.unit * points.double() @ self.axes
