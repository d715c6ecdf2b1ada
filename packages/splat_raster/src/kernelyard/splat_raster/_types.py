"""The values that pass between the stages."""

from typing import NamedTuple

from torch import Tensor

TILE = 16  # pixels a side


def tile_grid(width: int, height: int, tile: int = TILE) -> tuple[int, int]:
    """The (rows, columns) of tiles that cover an image."""
    return (height + tile - 1) // tile, (width + tile - 1) // tile


class Projection(NamedTuple):
    """Gaussians on each camera's screen. The rows of those that are culled are zeros."""

    means2d: Tensor
    """[..., C, N, 2] centres (x, y), in pixels."""
    conics: Tensor
    """[..., C, N, 3] inverse covariances (xx, xy, yy)."""
    colors: Tensor
    """[..., C, N, D], as each camera sees them. D is 0 if the Gaussians have no colours."""
    opacities: Tensor
    """[..., C, N], after the sigmoid and any antialiasing."""
    radii: Tensor
    """[..., C, N, 2] int32 half-widths of the boxes that hold every alpha of 1/255 or more."""
    depths: Tensor
    """[..., C, N] along the optical axis."""


class Rendering(NamedTuple):
    """Rendered images, and what densification needs to know of each Gaussian."""

    colors: Tensor
    """[..., C, height, width, D], where D is 0 if the Gaussians have no colours."""
    alphas: Tensor
    """[..., C, height, width, 1]"""
    depths: Tensor | None
    """[..., C, height, width, 1], if asked for."""
    means2d: Tensor
    """[..., C, N, 2]. The images depend on it, so `retain_grad()` gets its gradient, in pixels."""
    radii: Tensor
    """[..., C, N, 2] int32; zeros where a Gaussian is culled."""
    entries: Tensor
    """An int64 scalar: the least `capacity` that this call needs."""


class TileLists(NamedTuple):
    """For each 16x16 tile, its Gaussians from front to back: `indices[start:end]`."""

    ranges: Tensor
    """[..., ceil(height / 16), ceil(width / 16), 2] of (start, end); end <= start is empty."""
    indices: Tensor
    """[M] rows of the Gaussians' tensors, with all their leading axes flattened."""


class Raster(NamedTuple):
    """Rendered images."""

    colors: Tensor
    """[..., height, width, D]"""
    alphas: Tensor
    """[..., height, width, 1]"""


class Dialect(NamedTuple):
    """The conventions in which rasterizers differ. All of them skip an alpha below 1/255."""

    pixel_center: float = 0.5
    """The pixel in row i and column j lies at (j, i) plus this."""
    max_alpha: float = 0.999
    min_transmittance: float = 1e-4
    """A pixel stops, without blending it, at the Gaussian that would take it down to this."""
    gradient_through_cap: bool = False
    """Whether a capped alpha passes its gradient on as if it had not been capped."""
    logit_opacity: bool = False
    """Whether opacities are logits, and their gradients those of the logits."""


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
