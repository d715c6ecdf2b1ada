"""What gsplat's strategies have in common."""

from dataclasses import dataclass, fields
from typing import Any

from ...._runtime import as_int, as_number
from ._rows import Optimizers, Params, require_entries


@dataclass
class Strategy:
    """Hooks that a training loop calls before and after `loss.backward()`."""

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None:
        """Raises unless each trained parameter has an optimizer of its name, with one group."""
        require_entries("params", params)
        require_entries("optimizers", optimizers)
        trained = sorted(name for name, parameter in params.items() if parameter.requires_grad)
        if trained != sorted(optimizers):
            raise ValueError(
                f"optimizers: expected one for each of {trained}, got {sorted(optimizers)}"
            )
        for name, optimizer in optimizers.items():
            if (groups := len(optimizer.param_groups)) != 1:
                raise ValueError(
                    f"optimizers: expected one parameter group in {name}, got {groups}"
                )

    def step_pre_backward(self, *args: Any, **kwargs: Any) -> None:
        pass

    def step_post_backward(self, *args: Any, **kwargs: Any) -> None:
        pass


def require_numbers(strategy: Strategy, declared_by: type[Strategy]) -> None:
    """Checks the settings that a class declares. Programs give some counts as floats, like 1e6."""
    for field in fields(declared_by):
        if field.type in (int, float):
            as_number(field.name, getattr(strategy, field.name))


def is_due(step: int, name: str, every: int) -> bool:
    if every <= 0:
        raise ValueError(f"{name}: expected a positive number of steps, got {every}")
    return as_int("step", step) % every == 0
