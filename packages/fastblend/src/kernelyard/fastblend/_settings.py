"""The choices that every kind of matching shares."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from ._limits import MAX_PATCH
from ._runtime import as_int, as_number, require_choice

_MAX_WEIGHT = 100  # beside a guide so heavy, the footage is left with 25 of its 255 levels
_EACH_FRAME_ALONE: dict[str, Any] = {
    "temporal_weight": 0.0,
    "level_exposure": False,
    "premultiply": False,
}


def as_weight(name: str, value: object) -> float:
    """The weight of a guide, where the footage's is 1."""
    weight = as_number(name, value)
    if not 0 <= weight <= _MAX_WEIGHT:
        raise ValueError(f"{name}: expected a weight of 0 to {_MAX_WEIGHT}, got {weight}")
    return weight


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name}: expected True or False, got {value!r}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How frames are matched and blended. `Settings.fastblend()` gives FastBlend's own.

    Attributes:
        patch_size: the width of a patch, in pixels. An even one warns and acts as the odd one
            below.
        iterations: how often each level of the pyramid votes a style and improves its matches.
        guide_weight: how much a difference between guides counts in a patch's error. The style's
            counts 1.
        search: the order of the candidates. FastBlend's search also starts each level with a patch
            that is 2 * (iterations - 1) wider, and narrows it.
        vote: a sharp vote favours good matches and, in deflickering, restores the detail that
            blending loses. FastBlend takes plain means.
        tracking: each item of a batch also tries the matches of this many items before and after
            it.
        initialize: the first field of the coarsest level.
        seed: seeds the random steps. One seed gives one result on one device.
        temporal_weight: how much paint holds to the frame before it, as a guide of one channel.
            With 0, each frame is painted alone, and deflickering gives back detail even where it
            boils.
        level_exposure: whether frames are brought to one exposure before they are compared.
        premultiply: whether the last of two or four channels is alpha, which weights the others'
            averages.
    """

    patch_size: int = 5
    iterations: int = 2
    guide_weight: float = 10.0
    search: Literal["quick", "fastblend"] = "quick"
    vote: Literal["sharp", "mean"] = "sharp"
    tracking: int = 0
    initialize: Literal["identity", "random"] = "identity"
    seed: int = 0

    # The fields above are also arguments of the operator `_match`. Those below are for videos.

    temporal_weight: float = 1.0
    level_exposure: bool = True
    premultiply: bool = True

    def __post_init__(self) -> None:
        require_choice("search", self.search, "quick", "fastblend")
        require_choice("vote", self.vote, "sharp", "mean")
        require_choice("initialize", self.initialize, "identity", "random")
        for name in ("level_exposure", "premultiply"):
            require_flag(name, getattr(self, name))
        checked = {
            "patch_size": as_int("patch_size", self.patch_size, 1, MAX_PATCH),
            "iterations": as_int("iterations", self.iterations, 1, 1000),
            "guide_weight": as_number("guide_weight", self.guide_weight),
            "temporal_weight": as_weight("temporal_weight", self.temporal_weight),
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

    def __setstate__(self, stored: dict[str, object]) -> None:
        """A `Settings.fastblend()` that was pickled without the video fields stays FastBlend's."""
        self.__dict__.update(_EACH_FRAME_ALONE if stored.get("search") == "fastblend" else {})
        self.__dict__.update(stored)

    @classmethod
    def fastblend(cls, *, patch_size: int = 5, iterations: int = 5, seed: int = 0) -> "Settings":
        """FastBlend's search and its averaging."""
        return cls(
            patch_size=patch_size,
            iterations=iterations,
            search="fastblend",
            vote="mean",
            seed=seed,
            **_EACH_FRAME_ALONE,
        )


def patch_sizes(settings: Settings) -> list[int]:
    """The patch size of each iteration at a level. The first is the largest."""
    narrowing = 2 if settings.search == "fastblend" else 0
    return [settings.patch_size + narrowing * left for left in reversed(range(settings.iterations))]


def beside_weights(settings: Settings, weights: Iterable[float]) -> Settings:
    """The settings for guides that `joined_guides` has scaled down to suit the heaviest."""
    return replace(settings, guide_weight=settings.guide_weight * max(weights))


DEFAULTS = Settings()


def require_settings(settings: object) -> None:
    if not isinstance(settings, Settings):
        raise TypeError(f"settings: expected a Settings, got {type(settings).__name__}")
