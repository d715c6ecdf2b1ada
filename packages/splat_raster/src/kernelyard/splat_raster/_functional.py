"""The public functions."""

import math
from collections.abc import Sequence

from torch import Tensor

from . import _ops
from ._runtime import as_float, as_int, require_shape, require_tensors
from ._types import GSPLAT, Dialect, Raster, TileLists, tile_grid

_MAX_SIDE = 2**20
_MAX_ABSGRAD_CHANNELS = 8


def _image_size(width: int, height: int) -> tuple[int, int]:
    return as_int("width", width, 0, _MAX_SIDE), as_int("height", height, 0, _MAX_SIDE)


def _gaussian_axes(means2d: Tensor) -> Sequence[int]:
    if means2d.dim() < 2 or means2d.shape[-1] != 2:
        raise ValueError(f"means2d: expected shape [..., N, 2], got {list(means2d.shape)}")
    return means2d.shape[:-1]


def _rows(name: str, tensor: Tensor, axes: Sequence[int], *row: int) -> Tensor:
    """A float tensor of shape [*axes, *row], with `axes` flattened."""
    tensor = as_float(name, tensor)
    require_shape(name, tensor, *axes, *row)
    return tensor.flatten(0, len(axes) - 1)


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
    means2d, depths = as_float("means2d", means2d), as_float("depths", depths)
    require_tensors(radii=radii)
    *images, count = _gaussian_axes(means2d)
    require_shape("radii", radii, *images, count, 2)
    require_shape("depths", depths, *images, count)
    flat = (math.prod(images), count)
    ranges, indices = _ops.bin_tiles(
        means2d.detach().reshape(*flat, 2),
        radii.reshape(*flat, 2),
        depths.detach().reshape(flat),
        *_image_size(width, height),
        None if capacity is None else as_int("capacity", capacity),
        check,
    )
    return TileLists(ranges.view(*images, *ranges.shape[1:]), indices)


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
    require_tensors(means2d=means2d, colors=colors, ranges=ranges, indices=indices)
    width, height = _image_size(width, height)
    axes, images, grid = _gaussian_axes(means2d), ranges.shape[:-3], tile_grid(width, height)
    require_shape("ranges", ranges, *images, *grid, 2)
    if colors.dim() != means2d.dim():
        raise ValueError(f"colors: expected shape [..., N, D], got {list(colors.shape)}")
    channels, count = colors.shape[-1], math.prod(images)
    if background is not None:
        background = as_float("background", background)
        require_shape("background", background, *(images if background.dim() > 1 else ()), channels)
        background = background.expand(*images, channels).reshape(count, channels)
    if absgrad is not None:
        absgrad = _rows("absgrad", absgrad, axes, 2)
        if channels > _MAX_ABSGRAD_CHANNELS:
            raise ValueError(
                f"absgrad: colors may have at most {_MAX_ABSGRAD_CHANNELS} channels, got {channels}"
            )

    image, alphas, _, _ = _ops.rasterize(
        _rows("means2d", means2d, axes, 2),
        _rows("conics", conics, axes, 3),
        _rows("colors", colors, axes, channels),
        _rows("opacities", opacities, axes),
        background,
        ranges.reshape(count, *grid, 2),
        indices,
        width,
        height,
        *dialect,
        absgrad,
        check,
    )
    size = (*images, height, width)
    return Raster(image.view(*size, channels), alphas.view(*size, 1))
