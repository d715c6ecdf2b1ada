"""Both stages for one image, in plain PyTorch: what the kernels are tested against."""

import itertools

import torch
from torch import Tensor

from ._types import GSPLAT, TILE, Dialect, Raster, TileLists, tile_grid

__all__ = ["bin_tiles", "rasterize"]


def bin_tiles(means2d: Tensor, radii: Tensor, depths: Tensor, width: int, height: int) -> TileLists:
    """Each tile lists the Gaussians whose boxes overlap it, in order of depth."""
    rows, columns = tile_grid(width, height)
    order = depths.argsort(stable=True)
    low, high = ((means2d - radii) / TILE).floor()[order], ((means2d + radii) / TILE).ceil()[order]
    drawn = ((radii > 0) & means2d.isfinite()).all(1) & ~depths.isnan()
    y, x = (torch.arange(count, device=means2d.device) for count in (rows, columns))
    tiles = torch.cartesian_prod(y, x).flip(1)[:, None]
    enters = ((low <= tiles) & (tiles < high)).all(2) & drawn[order]
    ends = enters.sum(1).cumsum(0)
    ranges = torch.stack([ends - enters.sum(1), ends], 1).view(rows, columns, 2)
    return TileLists(ranges.int(), order[enters.nonzero()[:, 1]].int())


def _blend(
    pixels: Tensor, means2d: Tensor, conics: Tensor, opacities: Tensor, dialect: Dialect
) -> tuple[Tensor, Tensor]:
    """For pixels [..., 2] and one list: each entry's weight, and the transmittance that is left."""
    dx, dy = (means2d - pixels[..., None, :]).unbind(-1)
    a, b, c = conics.unbind(1)
    sigma = (a * dx * dx + c * dy * dy) / 2 + b * dx * dy
    uncapped = opacities * torch.exp(-sigma.clamp(min=0))
    alpha = uncapped.clamp(max=float(torch.tensor(dialect.max_alpha, dtype=torch.float32)))
    if dialect.gradient_through_cap:
        alpha = uncapped + (alpha - uncapped).detach()
    alpha = torch.where((sigma >= 0) & (uncapped >= 1 / 255), alpha, 0)
    alpha = torch.where((1 - alpha).cumprod(-1) > dialect.min_transmittance, alpha, 0)
    transmittance = torch.nn.functional.pad(1 - alpha, (1, 0), value=1).cumprod(-1)
    return alpha * transmittance[..., :-1], transmittance[..., -1:]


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
) -> Raster:
    """Front-to-back blending. Autograd through it gives the gradients."""
    if dialect.logit_opacity:
        opacities = opacities.sigmoid()
    y, x = (torch.arange(size).to(means2d) + dialect.pixel_center for size in (height, width))
    pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    image = colors.new_zeros((height, width, colors.shape[1]))
    transmittance = colors.new_ones((height, width, 1))
    for row, column in itertools.product(*map(range, tile_grid(width, height))):
        start, end = tiles.ranges[row, column].tolist()
        listed = tiles.indices[start:end].long()
        tile = slice(row * TILE, (row + 1) * TILE), slice(column * TILE, (column + 1) * TILE)
        weights, transmittance[tile] = _blend(
            pixels[tile], means2d[listed], conics[listed], opacities[listed], dialect
        )
        image[tile] = weights @ colors[listed]
    return Raster(
        image if background is None else image + transmittance * background, 1 - transmittance
    )
