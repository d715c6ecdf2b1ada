"""The stages of rendering, each usable alone."""

from torch import Tensor

from .._arguments import as_capacity, as_float32, image_size
from .._ops import binning, harmonics, raster
from .._ops.options import as_dialect
from .._runtime import require_tensors
from .._scene import Cameras, Gaussians
from .._types import GSPLAT, Dialect, Projection, Raster, TileLists
from .packed import BLUR, degree_of, project_packed


def project(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    sh_degree: int | None = None,
    antialiased: bool | None = None,
    blur: float = BLUR,
    min_radius: float = 0.0,
) -> Projection:
    """Puts the Gaussians on each camera's screen. The options are those of `render`."""
    splats = project_packed(
        gaussians,
        cameras,
        sh_degree=sh_degree,
        antialiased=antialiased,
        blur=blur,
        min_radius=min_radius,
    )
    return splats.unpack()


def spherical_harmonics(directions: Tensor, sh: Tensor, *, degree: int | None = None) -> Tensor:
    """Sums the harmonics in each direction, as [..., 3]. Unlike `project`, it adds no 0.5.

    Args:
        directions: [..., 3], of any length.
        sh: [..., K, 3].
        degree: 0 to 4; by default, the highest that K allows.
    """
    require_tensors(directions=directions, sh=sh)
    return harmonics.harmonics(
        as_float32("directions", directions),
        as_float32("sh", sh),
        degree_of(sh, None, degree, "degree"),
    )


def _constant(name: str, tensor: Tensor) -> Tensor:
    """Lists have no gradient, so binning takes its inputs out of the autograd graph."""
    return as_float32(name, tensor).detach()


def bin_tiles(
    means2d: Tensor,
    radii: Tensor,
    depths: Tensor,
    width: int,
    height: int,
    *,
    conics: Tensor | None = None,
    opacities: Tensor | None = None,
    dialect: Dialect = GSPLAT,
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
        conics, opacities, dialect: as for `rasterize`. With them, a Gaussian enters only the tiles
            of its box that its ellipse reaches, which gives the same image from shorter lists.
        capacity: the length of `indices`. By default it is exact, which waits for the GPU, so a
            CUDA graph needs it given.
        check: raise IndexError now if the lists need more than `capacity`, which waits for the
            GPU. If False, `check_indices` reports it, and `rasterize` makes NaN of the lists.
    """
    require_tensors(means2d=means2d, radii=radii, depths=depths)
    ranges, indices = binning.bin_tiles(
        _constant("means2d", means2d),
        radii,
        _constant("depths", depths),
        None if conics is None else _constant("conics", conics),
        None if opacities is None else _constant("opacities", opacities),
        None,  # image_ids
        0,  # images, which counts only with image_ids
        image_size(width, height),
        as_dialect(dialect),
        as_capacity(capacity),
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
            its gradient is the sum over pixels of |dL/d means2d|. Needs D <= 32.
        check: raise IndexError now for a list entry or range out of bounds, which waits for the
            GPU. If False, such an entry is skipped, the tile of such a range is NaN, and
            `check_indices` reports either.
    """
    if not isinstance(tiles, tuple) or len(tiles) != 2:
        raise TypeError(f"tiles: expected TileLists(ranges, indices), got {type(tiles).__name__}")
    ranges, indices = tiles
    require_tensors(
        means2d=means2d,
        conics=conics,
        colors=colors,
        opacities=opacities,
        ranges=ranges,
        indices=indices,
    )
    image, alphas, _, _ = raster.rasterize(
        as_float32("means2d", means2d),
        as_float32("conics", conics),
        as_float32("colors", colors),
        as_float32("opacities", opacities),
        as_float32("background", background),
        ranges,
        indices,
        image_size(width, height),
        as_dialect(dialect),
        as_float32("absgrad", absgrad),
        check,
    )
    return Raster(image, alphas)
