"""A capture, ready to train on."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .._scene import Cameras


class View(NamedTuple):
    """A photograph, and the pinhole camera that sees it."""

    name: str
    image: Tensor
    """[height, width, 3] uint8"""
    camera: Cameras
    """One camera, with no leading axes."""


class Capture(NamedTuple):
    """Photographs of one scene."""

    train: Sequence[View]
    test: Sequence[View] = ()
    """Held out from training."""
    points: Tensor | None = None
    """[P, 3] to start from."""
    colors: Tensor | None = None
    """[P, 3] of those points, in 0..1."""
    background: tuple[float, float, float] = (0, 0, 0)
    """What is drawn behind the Gaussians, in 0..1."""
