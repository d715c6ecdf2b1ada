"""Orders of points along space-filling curves."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ._arguments import cloud_ends
from ._cells import as_cells, with_clouds
from ._ops.cells import encode_cells
from ._runtime import as_int, require_choice, require_iterable

CURVES = "z", "z-trans", "hilbert", "hilbert-trans"  # numbered as CurveBits in csrc/cells.h
MAX_DEPTH = 21


class Serialization(NamedTuple):
    """The places of N points along some space-filling curves.

    Attributes:
        codes: [curves, N] int64: `cloud << 3 * depth | place`, with the cell's place on the curve.
        orders: [curves, N] int64: the points by rising code, and ties by index.
        depth: the curves fill a cube of side `2 ** depth`.
    """

    codes: Tensor
    orders: Tensor
    depth: int


def curve_numbers(name: str, curves: str | Sequence[str]) -> list[int]:
    """The curves as the kernel takes them."""
    require_iterable(name, curves, "a curve's name or a sequence of them")
    names = [curves] if isinstance(curves, str) else list(curves)
    for curve in names:
        require_choice(name, curve, *CURVES)
    if not 1 <= len(names) <= len(CURVES):
        raise ValueError(f"{name}: expected 1 to {len(CURVES)} curves, got {len(names)}")
    return [CURVES.index(curve) for curve in names]


def default_depth(largest: int) -> int:
    """Pointcept's depth for a largest coordinate. It has a bit to spare at 1, 3, 7 and so on."""
    return (largest + 1).bit_length()


def code_bits(depth: int, clouds: int) -> int:
    return 3 * depth + max(clouds - 1, 0).bit_length()


def require_codes_fit(depth: int, clouds: int) -> None:
    if code_bits(depth, clouds) > 63:
        raise ValueError(
            f"cells: {clouds} clouds with {depth} bits an axis do not fit in 63-bit codes;"
            " move each cloud to the origin, or use larger cells"
        )


def serialize(
    cells: Tensor,
    offset: Tensor,
    curves: str | Sequence[str] = CURVES,
    *,
    depth: int | None = None,
) -> Serialization:
    """Sorts each cloud along each of the curves, as Point Transformer V3 does. Waits for the GPU.

    Args:
        cells: [N, 3] integers, none of them negative.
        offset: [B], where each cloud ends.
        curves: of "z", "hilbert", and "z-trans" and "hilbert-trans", which exchange x and y.
        depth: the bits of a coordinate, on which Hilbert's curve depends. The default is the bit
            length of the largest coordinate plus one.
    """
    numbers = curve_numbers("curves", curves)
    if depth is not None:
        depth = as_int("depth", depth, 0, MAX_DEPTH)
    cells, largest = as_cells(cells, 0, 2**MAX_DEPTH - 1 if depth is None else 2**depth)
    ends = cloud_ends("offset", offset, len(cells))
    depth = default_depth(largest) if depth is None else depth
    require_codes_fit(depth, len(ends))
    codes = encode_cells(with_clouds(cells, ends), depth, numbers)
    return Serialization(codes, codes.argsort(dim=1, stable=True), depth)
