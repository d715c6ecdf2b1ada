"""The kernels with which training changes a scene, mostly in place.

They are not torch operators, and record no gradient. What they change must be contiguous.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .. import _C


class AdamGroup(NamedTuple):
    """One parameter's part in a step of Adam. The four tensors have the same shape."""

    values: Tensor
    first_moment: Tensor
    second_moment: Tensor
    grad: Tensor
    """`step.descend` finds the gradient itself, and does not read this."""
    learning_rate: float
    lazy: bool = False
    """Whether a value whose gradient is zero stands still, and its moments too."""


class Penalties(NamedTuple):
    """The weights with which each opacity, and each of the three scales, is added to the loss."""

    opacity: float = 0
    scale: float = 0


def adam(groups: Sequence[AdamGroup], *, step: int) -> None:
    """Updates the values and moments of up to six parameters, in one launch.

    It is `torch.optim.Adam` with the default betas and an epsilon of 1e-15. `step` counts from 1.
    """
    _C.adam(groups, step)


def penalise(
    penalties: Penalties,
    *,
    logit_opacities: Tensor,
    log_scales: Tensor,
    grad_opacities: Tensor,
    grad_scales: Tensor,
) -> None:
    """Adds the penalties' gradients to those of the logits and the logarithms."""
    _C.penalise(logit_opacities, log_scales, penalties, grad_opacities, grad_scales)


def tally(totals: Tensor, *, grad_means2d: Tensor, radii: Tensor, width: int, height: int) -> None:
    """Adds one view to densification's statistic, for each Gaussian that the view sees.

    The first column of `totals` [N, 2] gains the length of the Gaussian's gradient on the screen,
    where half the image is one unit. The second column counts the views.
    """
    _C.tally(grad_means2d, radii, width, height, totals)


def copied_rows(source: Tensor, rows: Tensor) -> Tensor:
    """`source[rows]`, with zeros for a row of -1. Torch is slow on rows as short as a scene's."""
    count, *row_shape = source.shape
    width = math.prod(row_shape)
    copies = source.new_empty(len(rows), *row_shape)
    _C.copy_rows(source.view(count, width), rows, copies.view(len(rows), width))
    return copies


def jitter(
    means: Tensor,
    *,
    quats: Tensor,
    log_scales: Tensor,
    logit_opacities: Tensor,
    noise: Tensor,
    rate: float,
) -> None:
    """MCMC's random walk: adds rate * sigmoid(100 (0.005 - opacity)) * covariance @ noise."""
    _C.jitter(means, quats, log_scales, logit_opacities, noise, rate)
