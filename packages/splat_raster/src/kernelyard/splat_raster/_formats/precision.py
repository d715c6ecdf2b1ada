"""Whether a grid, of a format or of float32, is too coarse for a scene."""

import warnings

import torch
from torch import Tensor

from .stored import Stored

_COARSE_STEP = 0.5  # of a Gaussian's largest scale
_TOLERATED_SHARE = 0.05  # of the Gaussians: every scene has some specks
_FLOAT32_MARGIN = 16  # a camera's arithmetic rounds a position several times more


def is_too_many(affected: Tensor) -> bool:
    return int(affected.sum()) > _TOLERATED_SHARE * len(affected)


def too_small_for(log_scales: Tensor, steps: Tensor | float) -> Tensor:
    """[N]: the Gaussians that move visibly on a grid with this spacing, or these [N]."""
    return _COARSE_STEP * log_scales.amax(1).exp() < steps


def origin_for(means: Tensor, log_scales: Tensor) -> Tensor:
    """A point to measure float64 positions from: zeros, unless float32 needs one that is nearer."""
    errors = (means - means.float()).abs().amax(1)
    if not is_too_many(too_small_for(log_scales, _FLOAT32_MARGIN * errors)):
        return means.new_zeros(3)
    return torch.nan_to_num(means.nanmedian(0).values.round(), nan=0, posinf=0, neginf=0)


def note_coarse_positions(scene: Stored, steps: Tensor | float) -> None:
    if is_too_many(moved := too_small_for(scene.scales, steps)):
        warnings.warn(
            f"the format rounds the positions of {int(moved.sum())} of {len(moved)} Gaussians"
            " coarsely for their size, since the scene reaches"
            f" {float(scene.means.abs().max()):.3g} from its origin; crop any that are far away,"
            " or write a .ply",
            stacklevel=2,
        )
