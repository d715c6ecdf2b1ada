"""The choices of a training run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal

from .._runtime import as_int, as_number, require_choice

STRATEGY_NAMES = ("default", "mcmc")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a scene is trained. The defaults are those of gsplat's reference trainer."""

    # Checkpoints and pickles from earlier releases lack any newer field, and so take its default.
    # That must be a plain value, under which training goes as it did without the field.

    steps: int = 30_000
    strategy: Literal["default", "mcmc"] = "default"
    """The default clones and splits where gradients are large. MCMC moves transparent Gaussians
    onto opaque ones, and grows to `max_gaussians`."""
    max_gaussians: int | None = None
    """By default MCMC stops at a million, and the default strategy has no limit."""
    sh_degree: int = 3
    """Reached by one degree each 1,000 steps."""
    ssim_weight: float = 0.2
    grow_gradient: float = 2e-4
    """The mean gradient on the screen above which the default strategy clones or splits."""
    batch: int = 1
    """The views of a step. The learning rates grow with its square root."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("strategy", self.strategy, *STRATEGY_NAMES)
        limit = self.max_gaussians
        checked = {
            "steps": as_int("steps", self.steps, 1),
            "max_gaussians": None if limit is None else as_int("max_gaussians", limit, 1),
            "sh_degree": as_int("sh_degree", self.sh_degree, 0, 4),
            "ssim_weight": as_number("ssim_weight", self.ssim_weight),
            "grow_gradient": as_number("grow_gradient", self.grow_gradient),
            "batch": as_int("batch", self.batch, 1, 2**16),
            "seed": as_int("seed", self.seed),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)  # the way to set a frozen field
        if not 0 <= self.ssim_weight <= 1:
            raise ValueError(f"ssim_weight: expected a number from 0 to 1, got {self.ssim_weight}")
        if not 0 < self.grow_gradient < math.inf:
            raise ValueError(f"grow_gradient: expected a positive number, got {self.grow_gradient}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if type(self) is Recipe:  # a subclass may have attributes that are not fields
            require_known_fields("pickle", state, Recipe)
        vars(self).update(state)


def require_known_fields(source: str, names: Iterable[str], kind: type[Recipe]) -> None:
    """Refuses a stored recipe with a field that `kind` lacks: it would not train as it says."""
    unknown = sorted(set(names) - {field.name for field in fields(kind)})
    if unknown:
        raise ValueError(
            f"{source}: its recipe sets {', '.join(unknown)}, which this {kind.__name__} does not"
            " have; a later release may have written it"
        )


DEFAULTS = Recipe()
