"""The choices that every kind of matching shares."""

import math
import warnings
from dataclasses import dataclass
from typing import Literal

from ._limits import MAX_PATCH
from ._runtime import as_int, as_number, require_choice


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How frames are matched and blended. `Settings.fastblend()` gives FastBlend's own."""

    patch_size: int = 5
    """The width of a patch, in pixels. An even one warns and acts as the odd one below."""
    iterations: int = 2
    """How often each level of the pyramid votes a style and improves its matches."""
    guide_weight: float = 10.0
    """How much a difference between guides counts in a patch's error. The style's counts 1."""
    search: Literal["quick", "fastblend"] = "quick"
    """The order of the candidates. FastBlend's search also starts each level with a patch that is
    2 * (iterations - 1) wider, and narrows it."""
    vote: Literal["sharp", "mean"] = "sharp"
    """A sharp vote favours good matches and, in deflickering, restores the detail that blending
    loses. FastBlend takes plain means."""
    tracking: int = 0
    """Each item of a batch also tries the matches of this many items before and after it."""
    initialize: Literal["identity", "random"] = "identity"
    """The first field of the coarsest level."""
    seed: int = 0
    """Seeds the random steps. One seed gives one result on one device."""

    # These fields are also the arguments of the operator `_match`, in this order. A new one comes
    # last in both, with a default.

    def __post_init__(self) -> None:
        require_choice("search", self.search, "quick", "fastblend")
        require_choice("vote", self.vote, "sharp", "mean")
        require_choice("initialize", self.initialize, "identity", "random")
        checked = {
            "patch_size": as_int("patch_size", self.patch_size, 1, MAX_PATCH),
            "iterations": as_int("iterations", self.iterations, 1, 1000),
            "guide_weight": as_number("guide_weight", self.guide_weight),
            "tracking": as_int("tracking", self.tracking, 0, 1000),
            "seed": as_int("seed", self.seed, 0, 2**63 - 1),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if not 0 <= self.guide_weight < math.inf:
            raise ValueError(f"guide_weight: expected a number >= 0, got {self.guide_weight}")
        if self.patch_size % 2 == 0:
            message = f"patch_size {self.patch_size} is even and acts as {self.patch_size - 1}"
            warnings.warn(message, stacklevel=3)
            object.__setattr__(self, "patch_size", self.patch_size - 1)
        if (widest := patch_sizes(self)[0]) > MAX_PATCH:
            raise ValueError(
                f"patch_size, iterations: they make a patch of {widest}; the limit is {MAX_PATCH}"
            )

    @classmethod
    def fastblend(cls, *, patch_size: int = 5, iterations: int = 5, seed: int = 0) -> "Settings":
        """FastBlend's search and its averaging."""
        return cls(
            patch_size=patch_size, iterations=iterations, search="fastblend", vote="mean", seed=seed
        )


def patch_sizes(settings: Settings) -> list[int]:
    """The patch size of each iteration at a level. The first is the largest."""
    narrowing = 2 if settings.search == "fastblend" else 0
    return [settings.patch_size + narrowing * left for left in reversed(range(settings.iterations))]


DEFAULTS = Settings()


def require_settings(settings: object) -> None:
    if not isinstance(settings, Settings):
        raise TypeError(f"settings: expected a Settings, got {type(settings).__name__}")
