"""The choices that there are in reading a capture."""

from collections.abc import Sequence
from typing import NamedTuple

from .._arguments import as_colour
from .._runtime import as_int, as_number, require_choice
from .._scene import Origin, as_origin

DEFAULT_HOLDOUT = 8
# The words that each of these fields takes. The first is its default.
CHOICES = {
    "masks": ("use", "invert", "ignore"),
    "transparency": ("keep", "flatten"),
    "fisheye": ("full", "crop"),
    "split_lists": ("use", "ignore"),
}


class Reading(NamedTuple):
    """How to read a capture's pictures. The fields are `load_capture`'s arguments."""

    downscale: float | None
    holdout: int
    background: tuple[float, float, float]
    origin: Origin | None = None
    masks: str = "use"
    transparency: str = "keep"
    fisheye: str = "full"
    split_lists: str = "use"

    @classmethod
    def checked(
        cls,
        downscale: float | None,
        holdout: int,
        background: Sequence[float],
        origin: Sequence[float] | None = None,
        **choices: str,
    ) -> "Reading":
        if downscale is not None and not 1 <= as_number("downscale", downscale) <= 1024:
            raise ValueError(f"downscale: expected a number from 1 to 1024, got {downscale}")
        if as_int("holdout", holdout) == 1:
            raise ValueError("holdout: 1 would leave nothing to train on; expected 0, or 2 or more")
        for name, word in choices.items():
            require_choice(name, word, *CHOICES[name])
        point = None if origin is None else as_origin(origin)
        return cls(downscale, as_int("holdout", holdout), as_colour(background), point, **choices)
