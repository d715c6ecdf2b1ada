"""What a run learns about each photograph: its exposure, and the error of its pose."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._ops import updates
from .._rendering.pictures import product
from .._scene import Cameras

_EXPOSURE_STRIDE = 0.03
_POSE_STRIDE = 5e-4  # in radians, or in extents
_DECAY = 0.03  # the share of the rate that is left at the end of the run
_ADAM_MEMORY = 1000  # in steps: how long Adam's second moment remembers a gradient


class Table:
    """A row of parameters for each photograph, which start at zero and keep a mean of zero.

    A change that all photographs shared could as well be made to the scene, which would drift.
    """

    def __init__(self, rows: int, columns: int, *, stride: float, device: torch.device) -> None:
        """`stride` is about how far a row moves for one sight of its photograph, at first."""
        self.stride = stride
        # The values, and Adam's two moments.
        self.parts = [
            torch.zeros(rows, columns, dtype=torch.float32, device=device) for _ in range(3)
        ]
        self.grad = torch.zeros_like(self.values)
        self.drift: Tensor | None = None  # another change that is kept out, of length 1

    @property
    def values(self) -> Tensor:
        return self.parts[0]

    def adam(self, step: int, *, progress: float, batch: int) -> None:
        """Applies `grad`, and clears it. `step` counts from 1, and `progress` runs from 0 to 1."""
        # Adam moves a row by its rate times the root of the steps between the row's gradients.
        steps_between = min(max(len(self.values) / batch, 1), _ADAM_MEMORY)
        rate = self.stride * _DECAY**progress / math.sqrt(steps_between)
        values, first, second = self.parts
        updates.adam([updates.AdamGroup(values, first, second, self.grad, rate)], step=step)
        values -= values.mean(0)
        if self.drift is not None:
            values -= (values * self.drift).sum() * self.drift
        self.grad.zero_()


def exposures(photographs: int, device: torch.device) -> Table:
    """The logarithms of the gains of red, green and blue."""
    return Table(photographs, 3, stride=_EXPOSURE_STRIDE, device=device)


def pose_errors(eyes: Tensor, device: torch.device) -> Table:
    """The `error` of `corrected_pose`, for cameras that stand at `eyes` [V, 3]."""
    table = Table(len(eyes), 6, stride=_POSE_STRIDE, device=device)
    # If all cameras moved outwards together, the scene would grow with them.
    outwards = torch.nn.functional.pad(eyes - eyes.mean(0), (3, 0))
    table.drift = torch.nn.functional.normalize(outwards.flatten(), dim=0).view(-1, 6).to(device)
    return table


def corrected_pose(viewmat: Tensor, error: Tensor, length: float) -> Tensor:
    """The camera, turned about itself by `error[:3]` and moved by `length * error[3:]`.

    Both are in the world's axes, and the turn is in radians while it is small.
    """
    half_turn, shift = error[:3] / 2, length * error[3:]
    eye = torch.eye(3, dtype=error.dtype, device=error.device)
    skew = torch.linalg.cross(eye, half_turn.expand(3, 3))
    # Cayley's rotation needs no sine, and so has a gradient at zero.
    turn = eye + 2 * (skew + product(skew, skew)) / (1 + half_turn.square().sum())
    rotation, translation = viewmat[:3, :3], viewmat[:3, 3]
    centre = shift - product(translation, rotation)
    turned = product(rotation, turn.T)
    return torch.cat([torch.cat([turned, -product(turned, centre[:, None])], 1), viewmat[3:]])


def corrected_camera(
    camera: Cameras, error: Tensor, length: float
) -> tuple[Cameras, Callable[[Tensor], Tensor]]:
    """The camera, and a function from the gradient of its pose to that of `error`."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = error.clone().requires_grad_()
        viewmat = corrected_pose(camera.viewmats.clone(), leaf, length)

    def backward(grad_viewmat: Tensor) -> Tensor:
        return torch.autograd.grad(viewmat, leaf, grad_viewmat)[0]

    return camera._replace(viewmats=viewmat.detach()), backward
