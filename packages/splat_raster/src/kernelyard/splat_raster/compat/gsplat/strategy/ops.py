"""The changes that strategies are made of. Each replaces entries of `params` and `state` in place.

Scales are logarithms, and opacities are logits of shape [N] or [N, 1].
"""

import math

import torch
from torch import Tensor

from ...._ops import updates
from ...._runtime import as_int, as_number, require_tensors
from ...._training.strategies import drawn_by_weight, logit, rotated
from ..._errors import their_names
from ..relocation import compute_relocation
from ._rows import (
    SHAPE_NAMES,
    Optimizers,
    Params,
    State,
    _update_param_with_optimizer,
    count_rows,
    rearrange,
    require_entries,
    rows_of,
    tensors_in,
)

__all__ = [
    "duplicate",
    "inject_noise_to_position",
    "relocate",
    "remove",
    "reset_opa",
    "sample_add",
    "split",
]

_SPLIT_SHRINK = 1.6
_MAX_OPACITY = 1 - torch.finfo(torch.float32).eps


@torch.no_grad()
def duplicate(params: Params, optimizers: Optimizers, state: State, mask: Tensor) -> None:
    """Appends a copy of each marked Gaussian."""
    count = count_rows(params, optimizers, state)
    marked, _ = rows_of(mask, params, count)
    everything = torch.arange(count, device=mask.device)
    rearrange(params, optimizers, state, kept=everything, copied=marked)


@torch.no_grad()
def split(
    params: Params,
    optimizers: Optimizers,
    state: State,
    mask: Tensor,
    revised_opacity: bool = False,
) -> None:
    """Replaces each marked Gaussian with two smaller ones, at points that are drawn from it.

    With `revised_opacity` the two together are as opaque as it was (Bulò et al., 2024).
    """
    marked, others = rows_of(mask, params, count_rows(params, optimizers, state, *SHAPE_NAMES))
    rearrange(params, optimizers, state, kept=others, copied=marked.repeat(2))
    means, scales, quats, opacities = (params[name][len(others) :] for name in SHAPE_NAMES)
    means += rotated(quats, torch.randn_like(means) * scales.exp())
    scales -= math.log(_SPLIT_SHRINK)
    if revised_opacity:
        opacities.copy_((1 - (-opacities).sigmoid().sqrt()).clamp(max=_MAX_OPACITY).logit())


@torch.no_grad()
def remove(params: Params, optimizers: Optimizers, state: State, mask: Tensor) -> None:
    """Drops the marked Gaussians."""
    marked, others = rows_of(mask, params, count_rows(params, optimizers, state))
    rearrange(params, optimizers, state, kept=others, copied=marked[:0])


@torch.no_grad()
def reset_opa(params: Params, optimizers: Optimizers, state: State, value: float) -> None:
    """Lowers the opacities to at most `value`, and clears their moments."""
    count_rows(params, optimizers, {}, "opacities")
    if not 0 < as_number("value", value) <= 1:
        raise ValueError(f"value: expected an opacity above 0 and at most 1, got {value}")
    ceiling = logit(value) if value < 1 else math.inf
    _update_param_with_optimizer(
        lambda _, logits: logits.clamp(max=ceiling),
        lambda _, moment: torch.zeros_like(moment),
        params,
        optimizers,
        names=["opacities"],
    )


def _share_out(
    params: Params, among: Tensor, count: int, binoms: Tensor, min_opacity: float
) -> Tensor:
    """Draws `count` of the rows `among` by opacity, and reshapes them to make room for copies."""
    require_tensors(binoms=binoms)
    least = as_number("min_opacity", min_opacity)
    if not count:
        return among[:0]
    logits, scales = params["opacities"], params["scales"]
    cumulative = logits[among].flatten().double().sigmoid().cumsum(0)
    if not len(among) or not cumulative[-1] > 0:
        raise ValueError("params: there is no living Gaussian to copy, or an opacity is NaN")
    drawn = among[drawn_by_weight(cumulative, count)]
    sources, times_drawn = drawn.unique(return_counts=True)
    opacities, lengths = compute_relocation(
        logits[sources].sigmoid(), scales[sources].exp(), times_drawn + 1, binoms
    )
    logits[sources] = opacities.clamp(least, _MAX_OPACITY).logit()
    scales[sources] = lengths.log()
    return drawn


@torch.no_grad()
def relocate(
    params: Params,
    optimizers: Optimizers,
    state: State,
    mask: Tensor,
    binoms: Tensor,
    min_opacity: float = 0.005,
) -> None:
    """Turns each marked Gaussian into a copy of an unmarked one, whose moments are cleared."""
    count = count_rows(params, optimizers, state, "opacities", "scales")
    dead, alive = rows_of(mask, params, count)
    drawn = _share_out(params, alive, len(dead), binoms, min_opacity)
    _update_param_with_optimizer(
        lambda _, values: values.index_copy(0, dead, values[drawn]),
        lambda _, moment: moment.index_fill_(0, drawn, 0),
        params,
        optimizers,
    )
    for sums in tensors_in(state).values():
        sums[drawn] = 0


@torch.no_grad()
def sample_add(
    params: Params,
    optimizers: Optimizers,
    state: State,
    n: int,
    binoms: Tensor,
    min_opacity: float = 0.005,
) -> None:
    """Appends `n` copies of Gaussians that are drawn by opacity."""
    count = count_rows(params, optimizers, state, "opacities", "scales")
    everything = torch.arange(count, device=params["opacities"].device)
    drawn = _share_out(params, everything, as_int("n", n), binoms, min_opacity)
    rearrange(params, optimizers, state, kept=everything, copied=drawn)
    for sums in tensors_in(state).values():
        sums[count:] = 0


@torch.no_grad()
def inject_noise_to_position(
    params: Params, optimizers: Optimizers, state: State, scaler: float
) -> None:
    """Moves each faint Gaussian by `scaler` times its covariance times normal noise."""
    require_entries("params", params, *SHAPE_NAMES)
    means, scales, quats, opacities = (params[name].detach().float() for name in SHAPE_NAMES)
    # The kernel writes only dense float32, which a program's means need not be.
    steps = means.new_zeros(means.shape)
    with their_names({name: f"params[{name!r}]" for name in SHAPE_NAMES}):
        updates.jitter(
            steps,
            quats=quats,
            log_scales=scales,
            logit_opacities=opacities.flatten(),
            noise=torch.randn_like(steps),
            rate=as_number("scaler", scaler),
        )
    params["means"].add_(steps)
