"""The kernels with which a training step changes tensors in place.

They are not torch operators, and record no gradient. What they change must be contiguous.
"""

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
    learning_rate: float


def adam(groups: Sequence[AdamGroup], *, step: int) -> None:
    """Updates the values and moments of up to six parameters, in one launch.

    It is `torch.optim.Adam` with the default betas and an epsilon of 1e-15. `step` counts from 1.
    """
    _C.adam(groups, step)


def tally(totals: Tensor, *, grad_means2d: Tensor, radii: Tensor, width: int, height: int) -> None:
    """Adds one view to densification's statistic, for each Gaussian that the view sees.

    The first column of `totals` [N, 2] gains the length of the Gaussian's gradient on the screen,
    where half the image is one unit. The second column counts the views.
    """
    _C.tally(grad_means2d, radii, width, height, totals)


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
