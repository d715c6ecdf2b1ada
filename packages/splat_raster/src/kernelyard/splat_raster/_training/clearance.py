"""The empty space around each camera, and the haze that a scene puts there.

Photographs of one place differ a little in light. A faint Gaussian just in front of one camera
explains that difference, and is then a veil or a stain from every viewpoint near it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .cloud import Fields
from .strategies import logit

_SHARE = 0.5  # of the way from a camera to the nearest of the capture's points
_HAZE = 0.5  # its most opacity. A blank wall has no points, but its Gaussians are opaque.
_PAIRS_AT_ONCE = 2**22


def _squared_distances(places: Tensor, centres: Tensor) -> Iterator[Tensor]:
    """[N, V], some rows at a time. A matrix product would be quicker, but might run in TF32."""
    for part in places.split(max(1, _PAIRS_AT_ONCE // len(centres))):
        yield (part[:, None] - centres).square_().sum(2)


class Clearance(NamedTuple):
    """A ball around each camera."""

    centres: Tensor
    """[V, 3]"""
    radii: Tensor
    """[V]"""

    def holds_haze(self, values: Fields) -> Tensor:
        """[N] marks the faint Gaussians that lie in any ball."""
        limits = self.radii.square()
        inside = [(x < limits).any(1) for x in _squared_distances(values.means, self.centres)]
        return torch.cat(inside) & (values.opacities < logit(_HAZE))


def clearance_of(eyes: Tensor, points: Tensor, device: torch.device) -> Clearance | None:
    """For cameras at `eyes` [V, 3]. With no points, nothing is known to be empty."""
    if not len(points):
        return None
    centres, points = (x.to(device, torch.float32) for x in (eyes, points))
    nearest = torch.stack([squares.amin(0) for squares in _squared_distances(points, centres)])
    return Clearance(centres, _SHARE * nearest.amin(0).sqrt())
