"""gsplat's optimizer."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._ops import visible_adam
from ..._ops.updates import AdamGroup
from ..._runtime import (
    as_number,
    require_iterable,
    require_same_device,
    require_shape,
    require_tensors,
)
from .._visible_adam import as_mask, as_parameters, step_visible, update_rows

__all__ = ["SelectiveAdam", "adam"]


class SelectiveAdam(torch.optim.Adam):
    """Adam, without bias correction, on the Gaussians that a step's views see."""

    def __init__(self, params: Iterable[Any], eps: float, betas: Sequence[float]) -> None:
        require_iterable("betas", betas, "two numbers")
        decays = [as_number("betas", beta) for beta in betas]
        if len(decays) != 2:
            raise ValueError(f"betas: expected two numbers, got {len(decays)}")
        first, second = decays
        super().__init__(as_parameters(params), eps=as_number("eps", eps), betas=(first, second))

    def step(self, visibility: Tensor) -> None:  # type: ignore[override]
        """`visibility` [N] marks the Gaussians that are updated."""
        step_visible(self, visibility)


def adam(
    param: Tensor,
    param_grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    valid: Tensor | None,
    lr: float,
    b1: float,
    b2: float,
    eps: float,
) -> None:
    """The step of `SelectiveAdam` for one tensor, in place. With no `valid`, it takes all rows."""
    group = AdamGroup(param, exp_avg, exp_avg_sq, param_grad, as_number("lr", lr))
    betas, eps = (as_number("b1", b1), as_number("b2", b2)), as_number("eps", eps)
    if valid is not None and visible_adam.suits(group):  # its binding makes the checks below
        visible_adam.step(group, as_mask("valid", valid), betas, eps)
        return
    require_tensors(param=param)
    others = {"param_grad": param_grad, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    for name, tensor in others.items():
        require_shape(name, tensor, *param.shape)
    require_same_device(param=param, **others, valid=valid)
    if not param.dim():
        raise ValueError("param: expected shape [N, ...], got []")
    count = param.shape[0]
    mask = param.new_ones(count, dtype=torch.bool) if valid is None else as_mask("valid", valid)
    require_shape("valid", mask, count)
    update_rows(group, mask, betas, eps)
