"""The operators' options as records, and the one place that puts them in the schemas' order."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from .._runtime import as_number
from .._types import Dialect

Size = Sequence[int]
"""An image's width and height, and a tile's side."""

LENSES = ("pinhole", "ortho", "fisheye")  # the enum Lens of csrc/camera.h
PLAIN_COLORS = -1  # in place of a degree of harmonics

# A row of `splats`, which projection packs for blending: a conic, an opacity, a colour and a depth.
# csrc/splat.h has the same offsets.
PACKED_PARTS = (3, 1, 3, 1)
PACKED_OPACITY, PACKED_COLOR, PACKED_DEPTH, PACKED_FLOATS = accumulate(PACKED_PARTS)


class ProjectionRules(NamedTuple):
    """How Gaussians are put on a screen. `make_rules` in csrc/bindings/projection.h reads them."""

    near: float
    far: float
    lens: int
    """A position in LENSES."""
    degree: int
    """Of the harmonics, or PLAIN_COLORS."""
    blur: float
    min_radius: float
    scale_factor: float
    antialiased: bool
    log_scales: bool
    logit_opacity: bool
    bare_compensation: bool
    """Whether the packed opacity is antialiasing's factor alone, as in gsplat's projection."""

    def for_schema(self) -> tuple[tuple[float, ...], tuple[int, ...]]:
        """The operators' `numbers` and `choices`."""
        numbers = self.near, self.far, self.blur, self.min_radius, self.scale_factor
        choices = (
            self.lens,
            self.degree,
            1 if self.antialiased else 0,
            1 if self.log_scales else 0,
            1 if self.logit_opacity else 0,
            1 if self.bare_compensation else 0,
        )
        return numbers, choices


def as_dialect(dialect: Dialect) -> tuple[float, ...]:
    """The operators' `dialect`. `make_dialect` in csrc/bindings/operands.h checks its ranges."""
    if not isinstance(dialect, Dialect):
        raise TypeError(f"dialect: expected a Dialect, such as GSPLAT, got {dialect!r}")
    return (
        as_number("dialect.pixel_center", dialect.pixel_center),
        as_number("dialect.max_alpha", dialect.max_alpha),
        as_number("dialect.min_transmittance", dialect.min_transmittance),
        1.0 if dialect.gradient_through_cap else 0.0,
        1.0 if dialect.logit_opacity else 0.0,
    )
