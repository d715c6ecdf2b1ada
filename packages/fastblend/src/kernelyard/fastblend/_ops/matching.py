"""The steps of PatchMatch, a kernel each. None waits for the device.

An image is [B, H + 2 * pad, W + 2 * pad, C]: a guide's channels and then a style's, in a border
of zeros. A field is [B, H, W, 2] int16, and errors are [B, H, W] float32. The caller allocates
every result. These are no operators of their own: `_match` is the one around a whole search.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .. import _C


class Geometry(NamedTuple):
    """The sizes of one level of a pyramid, in the order that the bindings take them."""

    height: int
    width: int
    pad: int
    guide_channels: int  # as stored, so also the index of the style's first channel
    patch_size: int


# A move makes one candidate match for each pixel. It is a kind and two numbers, as in
# csrc/moves.h, and a plain tuple because a search makes hundreds.
Move = tuple[int, int, int]
_NEIGHBOUR, _RANDOM, _TRACK, _GIVEN = range(4)

GIVEN_MOVE: Move = (_GIVEN, 0, 0)  # takes the candidates from the field `given`


def neighbour_move(rows: int, columns: int) -> Move:
    """Continues the match of the pixel that lies so many rows above and columns to the left."""
    return _NEIGHBOUR, rows, columns


def random_move(reach: int, seed: int) -> Move:
    """Steps up to `reach` pixels along each axis from the best match so far."""
    return _RANDOM, reach, seed


def tracking_move(distance: int) -> Move:
    """Takes the same pixel's match in the item that comes `distance` later in the batch."""
    return _TRACK, distance, 0


def shrink(
    geometry: Geometry,
    guide: Tensor,
    style: Tensor | None,
    *,
    gains: Tensor | None = None,
    result: Tensor,
) -> None:
    """Fills an image from full-size pictures, by average pooling. A missing style is zero.

    `gains` [B, C] multiply the guide's channels.
    """
    _C.shrink(geometry, guide, style, gains, result)


def start(
    geometry: Geometry,
    coarse_field: Tensor | None,
    *,
    random: bool,
    stretch: bool,
    seed: int,
    result: Tensor,
) -> None:
    """Makes a level's first field: the coarser level's doubled, or else random or the identity.

    With `stretch`, a doubled field reaches an odd side as FastBlend's does, by interpolation.
    """
    _C.start(geometry, coarse_field, random, stretch, seed, result)


def vote(geometry: Geometry, source: Tensor, field: Tensor, *, target: Tensor) -> None:
    """Overwrites the style of `target` with that of `source`, remapped through `field`."""
    _C.vote(geometry, source, field, target)


def improve(
    geometry: Geometry,
    source: Tensor,
    target: Tensor,
    field: Tensor,
    moves: Sequence[Move],
    *,
    given: Tensor | None,
    rescore: bool,
    pairwise: bool,
    guide_weight: float,
    errors: Tensor | None,
    result: Tensor,
) -> None:
    """Tries up to `MAX_MOVES` moves in turn, and keeps each candidate that lowers the error.

    Args:
        given: the candidates of `GIVEN_MOVE`.
        rescore: whether `errors` are out of date, and must first be measured for `field`.
        pairwise: whether items 2n and 2n + 1 compare their styles with each other.
        errors: those of `field`, which become those of `result`. With None, every candidate is
            taken unscored.
    """
    _C.improve(
        geometry, source, target, field, given, moves, rescore, pairwise,
        guide_weight, errors, result,
    )  # fmt: skip


def blend(
    geometry: Geometry,
    source: Tensor,
    target: Tensor,
    field: Tensor,
    *,
    deep_style: Tensor | None,
    errors: Tensor | None,
    error_scale: float,
    difference_scale: float,
    style: Tensor,
    trust: Tensor,
) -> None:
    """The last vote: writes the remapped `style` in floats, and each pixel's mean vote weight.

    The votes come from `deep_style`, [B, H, W, C] float32, if an 8-bit source has one.
    Without `errors` every vote has the weight 1. With them, it has
    1 / (1 + error_scale * its patch's error + difference_scale * the guides' squared distance)^2.
    """
    _C.blend(
        geometry, source, target, deep_style, field, errors, error_scale, difference_scale,
        style, trust,
    )  # fmt: skip
