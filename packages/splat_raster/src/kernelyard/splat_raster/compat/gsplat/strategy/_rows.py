"""Changes the rows of a program's parameters, and keeps its optimizers in step with them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, ParameterDict

from ...._runtime import dtype_name, require_same_device, require_shape

__all__ = ["_update_param_with_optimizer"]

Params = dict[str, Any] | ParameterDict
Optimizers = Mapping[str, torch.optim.Optimizer]
State = dict[str, Any]

SHAPE_NAMES = ("means", "scales", "quats", "opacities")


def require_entries(name: str, given: Any, *keys: str) -> None:
    if not isinstance(given, (Mapping, ParameterDict)):
        raise TypeError(f"{name}: expected a dictionary, got {type(given).__name__}")
    if absent := [key for key in keys if key not in given]:
        raise ValueError(f"{name}: expected the entries {', '.join(absent)}")


def count_rows(params: Params, optimizers: Optimizers, state: State, *needed: str) -> int:
    """The number of Gaussians. It checks what a change needs, so that none is left half made."""
    require_entries("params", params, *needed)
    require_entries("optimizers", optimizers, *(x for x, p in params.items() if p.requires_grad))
    require_entries("state", state)
    counts = {name: len(parameter) for name, parameter in params.items()}
    if len(set(counts.values())) != 1:
        raise ValueError(f"params: expected a row for each Gaussian in all of them, got {counts}")
    count = next(iter(counts.values()))
    for key, sums in tensors_in(state).items():
        if len(sums) != count:
            raise ValueError(f"state: expected {count} rows in {key}, got {len(sums)}")
    return count


def rows_of(mask: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
    """The rows that a mask marks, and the others."""
    require_shape("mask", mask, count)
    require_same_device(params=next(iter(params.values())), mask=mask)
    if mask.dtype != torch.bool:
        raise TypeError(f"mask: expected dtype bool, got {dtype_name(mask)}")
    return mask.nonzero()[:, 0], (~mask).nonzero()[:, 0]


@torch.no_grad()
def _update_param_with_optimizer(
    param_fn: Callable[[str, Tensor], Tensor],
    optimizer_fn: Callable[[str, Tensor], Tensor],
    params: Params,
    optimizers: Optimizers,
    names: Iterable[str] | None = None,
) -> None:
    """Replaces parameters with `param_fn` of them, and their moments with `optimizer_fn` of those.

    Programs with strategies of their own import it under this name.
    """
    for name in list(params.keys() if names is None else names):
        old = params[name]
        new = param_fn(name, old)
        if not isinstance(new, Parameter):
            new = Parameter(new, requires_grad=old.requires_grad)
        params[name] = new
        if optimizer := optimizers.get(name):
            for group in optimizer.param_groups:
                group["params"] = [new if each is old else each for each in group["params"]]
            optimizer.state[new] = {
                key: value if key == "step" else optimizer_fn(key, value)
                for key, value in optimizer.state.pop(old, {}).items()
            }


def tensors_in(state: State) -> dict[str, Tensor]:
    """A strategy's running sums, which have a row for each Gaussian."""
    return {
        key: x for key, x in state.items() if isinstance(x, Tensor) and x.dim() and key != "binoms"
    }


def rearrange(
    params: Params, optimizers: Optimizers, state: State, *, kept: Tensor, copied: Tensor
) -> None:
    """Leaves the rows `kept`, followed by copies of the rows `copied`, with zero moments."""
    rows = torch.cat([kept, copied])

    def moments(_: str, old: Tensor) -> Tensor:
        new = old[rows]
        new[len(kept) :] = 0
        return new

    _update_param_with_optimizer(lambda _, old: old[rows], moments, params, optimizers)
    state.update({key: sums[rows] for key, sums in tensors_in(state).items()})
