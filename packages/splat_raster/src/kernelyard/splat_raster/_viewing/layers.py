"""What a frame shows: colours or depth, with or without alpha."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._rendering.pictures import picture
from .._rendering.render import Depth, render
from .._scene import Cameras, Gaussians

_SOLID = 0.5  # the alpha from which a pixel has a depth
_NEAREST_SHARE = 0.01  # of the pixels, that may be nearer than white


class Layers(NamedTuple):
    depth: bool = False
    alpha: bool = False
    background: Sequence[float] = (0, 0, 0)
    """Behind colours that have no alpha."""
    inference: bool = False
    """As for `render`."""

    @torch.no_grad()
    def draw(self, gaussians: Gaussians, camera: Cameras) -> Tensor:
        """[H, W, C]: colours in 0..1, or a depth that is 0 where little is drawn; then alpha."""
        if not self.depth and not self.alpha:
            return picture(gaussians, camera, self.background, inference=self.inference)
        camera = camera.to(gaussians.means.device)
        depth: Depth = "expected" if self.depth else None
        result = render(gaussians, camera, depth=depth, inference=self.inference)
        if result.depths is not None:
            values = result.depths.where(result.alphas >= _SOLID, 0)
        else:  # files hold colours that have not been multiplied by alpha
            values = (result.colors / result.alphas).nan_to_num(0).clamp(0, 1)
        return torch.cat([values, result.alphas], 2) if self.alpha else values


def nearest_depth(frame: Tensor) -> float | None:
    """Of a frame of depth, a few stray pixels aside. None if nothing is drawn."""
    depths = frame[..., 0][frame[..., 0] > 0]
    if not len(depths):
        return None
    return float(depths.kthvalue(1 + int(_NEAREST_SHARE * len(depths))).values)


def depth_as_grey(frame: Tensor, white: float) -> Tensor:
    """Brightness falls as one over the depth, so that any range fits. Any alpha stays."""
    depths = frame[..., :1]
    return torch.cat([(white / depths).clamp(max=1).where(depths > 0, 0), frame[..., 1:]], 2)
