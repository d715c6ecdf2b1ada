"""The public functions."""

from torch import Tensor

from . import _ops
from ._runtime import as_float, as_int, as_number, require_tensors
from ._types import GSPLAT, Dialect, Raster, TileLists

_MAX_SIDE = 2**20


def _image_size(width: int, height: int) -> tuple[int, int]:
    return as_int("width", width, 0, _MAX_SIDE), as_int("height", height, 0, _MAX_SIDE)


def bin_tiles(
    means2d: Tensor,
    radii: Tensor,
    depths: Tensor,
    width: int,
    height: int,
    *,
    capacity: int | None = None,
    check: bool = True,
) -> TileLists:
    """Lists, for each tile, the Gaussians whose boxes overlap it, nearest first.

    Equal depths keep their order. A Gaussian with a radius that is not positive, a centre that is
    not finite, or a NaN depth enters no list.

    Args:
        means2d: [..., N, 2] centres (x, y) in pixels. Leading axes are separate images.
        radii: [..., N, 2] integer half-widths of the boxes, in pixels.
        depths: [..., N].
        width, height: of each image.
        capacity: the length of `indices`. By default it is exact, which waits for the GPU, so a
            CUDA graph needs it given.
        check: raise IndexError now if the lists need more than `capacity`, which waits for the
            GPU. If False, the farthest entries are dropped and `check_indices` reports it.
    """
    require_tensors(radii=radii)
    ranges, indices = _ops.bin_tiles(
        as_float("means2d", means2d).detach(),
        radii,
        as_float("depths", depths).detach(),
        *_image_size(width, height),
        None if capacity is None else as_int("capacity", capacity),
        check,
    )
    return TileLists(ranges, indices)


def rasterize(
    means2d: Tensor,
    conics: Tensor,
    colors: Tensor,
    opacities: Tensor,
    tiles: TileLists,
    width: int,
    height: int,
    *,
    background: Tensor | None = None,
    dialect: Dialect = GSPLAT,
    absgrad: Tensor | None = None,
    check: bool = True,
) -> Raster:
    """Blends each tile's Gaussians into its pixels, front to back.

    With d = mean - pixel, a Gaussian's alpha is opacity * exp(-(a dx^2 + c dy^2) / 2 - b dx dy).
    One whose centre, conic or opacity is not finite is not drawn. The result is differentiable in
    the four tensors of Gaussians and in the background.

    Args:
        means2d: [..., N, 2] centres (x, y) in pixels.
        conics: [..., N, 3] inverse covariances (a, b, c) = (xx, xy, yy).
        colors: [..., N, D], any number of channels.
        opacities: [..., N].
        tiles: from `bin_tiles`, or any lists. The leading axes of its ranges are the images.
        width, height: of each image.
        background: [D], or [..., D] with one row for each image.
        dialect: GSPLAT, INRIA, GAUSPLAT or your own.
        absgrad: a tensor shaped like `means2d` that requires a gradient. Its values are ignored;
            its gradient is the sum over pixels of |dL/d means2d|. Needs D <= 8.
        check: raise IndexError now for a list entry or range out of bounds, which waits for the
            GPU. If False, it is skipped and `check_indices` reports it.
    """
    if not isinstance(tiles, tuple) or len(tiles) != 2:
        raise TypeError(f"tiles: expected TileLists(ranges, indices), got {type(tiles).__name__}")
    if not isinstance(dialect, Dialect):
        raise TypeError(f"dialect: expected a Dialect, such as GSPLAT, got {dialect!r}")
    ranges, indices = tiles
    require_tensors(ranges=ranges, indices=indices)
    image, alphas, _, _ = _ops.rasterize(
        as_float("means2d", means2d),
        as_float("conics", conics),
        as_float("colors", colors),
        as_float("opacities", opacities),
        None if background is None else as_float("background", background),
        ranges,
        indices,
        *_image_size(width, height),
        as_number("dialect.pixel_center", dialect.pixel_center),
        as_number("dialect.max_alpha", dialect.max_alpha),
        as_number("dialect.min_transmittance", dialect.min_transmittance),
        bool(dialect.gradient_through_cap),
        bool(dialect.logit_opacity),
        None if absgrad is None else as_float("absgrad", absgrad),
        check,
    )
    return Raster(image, alphas)
