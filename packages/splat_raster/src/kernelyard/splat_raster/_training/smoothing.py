"""Mip-Splatting's 3D filter (Yu et al., 2024), in the form that needs nothing of a renderer.

No Gaussian may be thinner than the sharpest photograph of it can resolve.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._captures.capture import View
from .._scene import Cameras
from .sight import sight_of

MEASURE_EVERY = 100  # steps
_PIXELS = math.sqrt(0.2)  # the least standard deviation
_MARGIN = 0.15  # of a picture's size: a Gaussian so far outside it may still reach in


def _pixel_sizes(camera: Cameras, depths: Tensor) -> Tensor:
    focal = camera.Ks.diagonal()[:2].max()
    return (torch.ones_like(depths) if camera.model == "ortho" else depths) / focal


def least_log_scales(means: Tensor, views: Sequence[View]) -> Tensor:
    """[N, 1]. Gaussians that no view sees get the largest of the others' bounds."""
    finest = torch.full_like(means[:, 0], math.inf)
    for view in views:
        sight = sight_of(means, view.camera, margin=_MARGIN)
        sizes = _pixel_sizes(view.camera, sight.depths)
        finest = torch.minimum(finest, sizes.where(sight.seen, math.inf))
    coarsest = finest.nan_to_num(posinf=0).max()
    return (_PIXELS * torch.minimum(finest, coarsest)).log()[:, None]
