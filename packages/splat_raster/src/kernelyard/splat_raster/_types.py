"""The values that pass between the stages."""

from typing import NamedTuple

from torch import Tensor

TILE = 16  # pixels a side


def tile_grid(width: int, height: int, tile: int = TILE) -> tuple[int, int]:
    """The (rows, columns) of tiles that cover an image."""
    return (height + tile - 1) // tile, (width + tile - 1) // tile


class Projection(NamedTuple):
    """Gaussians on each camera's screen. The rows of those that are culled are zeros.

    Attributes:
        means2d: [..., C, N, 2] centres (x, y), in pixels.
        conics: [..., C, N, 3] inverse covariances (xx, xy, yy).
        colors: [..., C, N, D], as each camera sees them. D is 0 if the Gaussians have no colours.
        opacities: [..., C, N], after the sigmoid and any antialiasing.
        radii: [..., C, N, 2] int32 half-widths of the boxes that hold every alpha of 1/255 or more.
        depths: [..., C, N] along the optical axis.
    """

    means2d: Tensor
    conics: Tensor
    colors: Tensor
    opacities: Tensor
    radii: Tensor
    depths: Tensor


class Rendering(NamedTuple):
    """Rendered images, and what densification needs to know of each Gaussian.

    Attributes:
        colors: [..., C, height, width, D], where D is 0 if the Gaussians have no colours.
        alphas: [..., C, height, width, 1].
        depths: [..., C, height, width, 1], if asked for.
        means2d: [..., C, N, 2]. The images depend on it, so `retain_grad()` gets its gradient, in
            pixels.
        radii: [..., C, N, 2] int32; zeros where a Gaussian is culled.
        entries: an int64 scalar: the least `capacity` that this call needs.
    """

    colors: Tensor
    alphas: Tensor
    depths: Tensor | None
    means2d: Tensor
    radii: Tensor
    entries: Tensor


class TileLists(NamedTuple):
    """For each 16x16 tile, its Gaussians from front to back: `indices[start:end]`.

    Attributes:
        ranges: [..., ceil(height / 16), ceil(width / 16), 2] of (start, end); end <= start is
            empty.
        indices: [M] rows of the Gaussians' tensors, with all their leading axes flattened.
    """

    ranges: Tensor
    indices: Tensor


class Raster(NamedTuple):
    """Rendered images.

    Attributes:
        colors: [..., height, width, D].
        alphas: [..., height, width, 1].
    """

    colors: Tensor
    alphas: Tensor


class Dialect(NamedTuple):
    """The conventions in which rasterizers differ. All of them skip an alpha below 1/255.

    Attributes:
        pixel_center: the pixel in row i and column j lies at (j, i) plus this.
        max_alpha: the cap on one Gaussian's alpha at a pixel.
        min_transmittance: a pixel stops, without blending it, at the Gaussian that would take it
            down to this.
        gradient_through_cap: whether a capped alpha passes its gradient on as if it had not been
            capped.
        logit_opacity: whether opacities are logits, and their gradients those of the logits.
    """

    pixel_center: float = 0.5
    max_alpha: float = 0.999
    min_transmittance: float = 1e-4
    gradient_through_cap: bool = False
    logit_opacity: bool = False


GSPLAT = Dialect()
INRIA = Dialect(pixel_center=0.0, max_alpha=0.99, gradient_through_cap=True)
GAUSPLAT = Dialect(
    pixel_center=0.0,
    max_alpha=252 / 255,
    # It stops only below (3/255)^2, and two capped alphas land exactly there.
    min_transmittance=(3 / 255) ** 2 * (1 - 1e-6),
    gradient_through_cap=True,
    logit_opacity=True,
)
