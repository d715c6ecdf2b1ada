"""The choices of a training run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal

from .._captures.capture import Capture
from .._runtime import as_int, as_number, require_choice
from .quality import QUALITIES, Quality, effort_for
from .views import checked_views

STRATEGY_NAMES = ("default", "mcmc", "budgeted")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a scene is trained. `for_capture` makes a recipe that suits a capture.

    The defaults are those of gsplat's reference trainer.

    Attributes:
        steps: how many times the scene is updated.
        strategy: how Gaussians are added and removed. "default" clones and splits where gradients
            are large. "mcmc" moves transparent Gaussians onto opaque ones, and grows to
            `max_gaussians`. "budgeted" splits where the error is, up to `max_gaussians`, and fits
            all its schedules to `steps`.
        max_gaussians: the most that the scene may have. If it is None, the default strategy has no
            limit, and the others stop at a million.
        sh_degree: the degree of the harmonics, from 0 to 4. It is reached by one degree each 1,000
            steps, or sooner in a short budgeted run.
        ssim_weight: the share of the loss that is 1 - SSIM. The rest is L1.
        grow_gradient: the mean gradient on the screen above which the default strategy clones or
            splits. The budgeted one's threshold is in proportion.
        batch: the views of a step. The learning rates grow with its square root.
        seed: every random choice of the run follows from it.
        exposure: whether to learn each photograph's exposure and white balance. The scene gets
            their mean.
        refine_poses: whether to learn a small correction of each photograph's pose.
        antialiased: whether to train for rendering at other sizes too. The scene is marked as
            antialiased.
    """

    # Checkpoints and pickles from earlier releases lack any newer field, and so take its default.
    # That must be a plain value, under which training goes as it did without the field.

    steps: int = 30_000
    strategy: Literal["default", "mcmc", "budgeted"] = "default"
    max_gaussians: int | None = None
    sh_degree: int = 3
    ssim_weight: float = 0.2
    grow_gradient: float = 2e-4
    batch: int = 1
    seed: int = 0
    exposure: bool = False
    refine_poses: bool = False
    antialiased: bool = False

    @classmethod
    def for_capture(cls, capture: Capture, quality: Quality = "normal") -> "Recipe":
        """A budgeted recipe, with steps and Gaussians to suit what the training views show.

        Use `dataclasses.replace` to change any field of it.
        """
        if not isinstance(capture, Capture):
            raise TypeError(f"capture: expected a Capture, got {type(capture).__name__}")
        require_choice("quality", quality, *QUALITIES)
        steps, gaussians = effort_for(checked_views("capture.train", capture.train), quality)
        return cls(steps=steps, strategy="budgeted", max_gaussians=gaussians)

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
        for name in ("exposure", "refine_poses", "antialiased"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name}: expected True or False, got {type(value).__name__}")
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
