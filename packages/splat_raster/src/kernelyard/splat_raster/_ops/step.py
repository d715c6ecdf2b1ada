"""All that training does with one photograph, in one call of the compiled module.

These are not torch operators, and record no gradient. What they change must be contiguous.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .lists import OUT_OF_MEMORY, IndexAllocator
from .projection import empty_camera_sums, sum_viewmats
from .updates import AdamGroup, Penalties

Colour = Sequence[float]


class Photograph(NamedTuple):
    """What a rendering is compared with. The pictures are bytes, as in a `View`."""

    image: Tensor
    alpha: Tensor | None
    mask: Tensor | None
    background: Colour
    """The one that `image` shows where `alpha` is low."""
    backdrop: Colour
    """The one that both the photograph and the rendering are laid over."""
    shrink: int
    """How many times smaller both are made. A pixel counts only if all that it covers does."""


class Tallies(NamedTuple):
    """The statistics of densification, to which a photograph is added."""

    totals: Tensor | None = None
    """[N, 2], as in `updates.tally`. With `absgrad` they are flat, and [N] blames follow them."""
    absgrad: bool = False
    """Whether the gradient on the screen is summed over the pixels without its sign."""
    blame: bool = False
    """Whether to add each Gaussian's share of the error, over the mean of those that have one."""


class Options(NamedTuple):
    ssim_weight: float
    dropout: float = 0
    """The share of the Gaussians that are left out. They are drawn by the 64 bits of `seed`."""
    seed: int = 0
    covered: float = 0
    """Blending may leave a block of pixels once none has more transmittance than this."""


class Exposure(NamedTuple):
    log_gains: Tensor
    """[3], which are applied to the Gaussians' colours and not to the backdrop."""
    grad: Tensor
    """[4], of which the first three are set to the gradient."""


class Lesson(NamedTuple):
    """A scene and a photograph of it. options.py describes the rules and the dialect."""

    gaussians: Sequence[Tensor | None]
    """The first seven of `projection.Inputs`."""
    cameras: Sequence[Tensor | None]
    """The next four."""
    numbers: Sequence[float]
    choices: Sequence[int]
    dialect: Sequence[float]
    photograph: Photograph
    options: Options
    exposure: Exposure | None
    tallies: Tallies


def _loss_of(binding: Callable[..., None], lesson: Lesson, *arguments: Any) -> Tensor:
    means = lesson.gaussians[0]
    assert means is not None
    loss = means.new_empty(())
    allocator = IndexAllocator(loss)
    try:
        binding(lesson, torch.are_deterministic_algorithms_enabled(), loss, allocator, *arguments)
    except OUT_OF_MEMORY as error:
        allocator.blame_long_lists(error, capacity=None)
        raise
    return loss


def find_gradients(
    lesson: Lesson, grads: Sequence[Tensor | None], grad_viewmat: Tensor | None
) -> Tensor:
    """Returns the loss, and writes its gradients. `grads` are in the order of `gaussians`."""
    means = lesson.gaussians[0]
    assert means is not None
    sums = None if grad_viewmat is None else empty_camera_sums(means, images=(), count=len(means))
    loss = _loss_of(_C.view_gradients, lesson, grads, sums)
    if sums is not None and grad_viewmat is not None:
        sum_viewmats(sums, out=grad_viewmat)
    return loss


def descend(
    lesson: Lesson, groups: Sequence[AdamGroup], penalties: Penalties, *, step: int
) -> Tensor:
    """Returns the loss, and takes a step of Adam on the scene's six tensors, as `updates.adam`."""
    return _loss_of(_C.view_step, lesson, groups, step, penalties)
