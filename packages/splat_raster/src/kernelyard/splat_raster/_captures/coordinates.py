"""Bringing a capture's float64 poses and points to float32, whatever its origin and its unit."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._scene import NO_ORIGIN, Cameras, Origin
from .shots import Shot

USUAL_NEAR: float = Cameras._field_defaults["near"]
_LEAST_STEPS = 4000  # of float32 across a scene, so that a step is under a pixel
_NOISE_STEPS = 8  # cameras that lie within so many steps of float32 stand at one place
_LEAST_USUAL_SIZE = 0.2  # the usual near plane would cut into a smaller scene
NEAR_SHARE = 1 / 400  # of a smaller scene's size: what the usual one is of a typical scene's


class Coordinates(NamedTuple):
    """Where views are measured from, and the near plane that suits their unit."""

    origin: Origin = NO_ORIGIN
    near: float = USUAL_NEAR

    def viewmat(self, of_world: Tensor) -> Tensor:
        """Makes a float64 [4, 4] take points that are measured from the origin."""
        if self.origin == NO_ORIGIN:
            return of_world  # adding zeros would change the sign of some
        moved = of_world.clone()
        moved[:3, 3] += of_world[:3, :3] @ of_world.new_tensor(self.origin)
        return moved

    def points(self, in_world: Tensor | None) -> Tensor | None:
        return None if in_world is None else (in_world - in_world.new_tensor(self.origin)).float()


def _step_at(place: Tensor) -> float:
    """About the gap between neighbouring float32 numbers there."""
    return float(place.abs().max()) * torch.finfo(torch.float32).eps


def _finite_rows(rows: Tensor) -> Tensor:
    return rows[rows.isfinite().all(1)]


def _size(eyes: Tensor, centre: Tensor, points: Tensor | None) -> float:
    """How far the cameras or the points lie from the centre, strays aside. 1 if nothing tells."""
    size = float((eyes - centre).norm(dim=1).quantile(0.75, interpolation="lower"))
    if points is not None and len(finite := _finite_rows(points)):
        size = max(size, float((finite - centre).norm(dim=1).median()))
    return size if _NOISE_STEPS * _step_at(centre) < size < math.inf else 1.0


def coordinates_for(
    path: Path, shots: Sequence[Shot], points: Tensor | None, origin: Origin | None
) -> Coordinates:
    """Keeps the capture's own origin if float32 can hold it. `path` is only for messages."""
    viewmats = torch.stack([shot.viewmat for shot in shots])
    # A stored rotation is only nearly one. Its transpose would miss a distant camera by metres.
    eyes = _finite_rows(torch.linalg.inv_ex(viewmats).inverse[:, :3, 3])
    if not len(eyes):
        return Coordinates()  # whoever reads the pictures names the first such pose
    centre = eyes.median(0).values
    size = _size(eyes, centre, points)
    near = USUAL_NEAR if size >= _LEAST_USUAL_SIZE else size * NEAR_SHARE

    if _step_at(centre - centre.new_tensor(origin or NO_ORIGIN)) <= size / _LEAST_STEPS:
        return Coordinates(origin or NO_ORIGIN, near)
    if origin:
        message = f"its cameras are too far from the origin {origin} for float32 to place them"
        warnings.warn(f"{path}: {message}; without one, a nearer origin is chosen", stacklevel=2)
        return Coordinates(origin, near)
    digits = -math.floor(math.log10(size))  # round numbers are easier to carry to other programs
    x, y, z = (round(part, digits) + 0.0 for part in centre.tolist())
    return Coordinates((x, y, z), near)
