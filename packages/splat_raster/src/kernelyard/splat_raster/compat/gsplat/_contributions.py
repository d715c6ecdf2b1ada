"""Which Gaussians each pixel blends, for programs that do their own blending. Plain PyTorch."""

import math

import torch
from torch import Tensor

from ..._arguments import image_size
from ..._runtime import as_int, as_number, require_same_device, require_shape, require_tensors
from ..._types import GSPLAT, tile_grid
from .._errors import their_names
from ._stages import as_ranges, as_tile_size

__all__ = ["rasterize_to_indices_in_range"]

_MIN_ALPHA = 1 / 255
_ENTRIES_AT_ONCE = 16  # of each list. A tile drops out as soon as all its pixels are opaque.
_PIXELS_AT_ONCE = 2**16  # with the line above, this bounds the temporaries


def _blend_tiles(
    ranges: Tensor, centres: Tensor, left: Tensor, splats: Tensor, flatten_ids: Tensor
) -> list[Tensor]:
    """The (tile, pixel, Gaussian) triples [M, 3] that count, in runs, nearest first for each pixel.

    Args:
        ranges: [T, 2], each tile's part of `flatten_ids`.
        centres: [T, P, 2], of its pixels.
        left: [T, P], their transmittances.
        splats: [G, 6], each Gaussian's centre, conic and opacity.
    """
    found: list[Tensor] = []
    tiles = torch.arange(len(ranges), device=ranges.device)
    entries = ranges[:, :1] + torch.arange(_ENTRIES_AT_ONCE, device=ranges.device)
    while True:
        open_pixels = left > GSPLAT.min_transmittance
        going = (entries[:, 0] < ranges[tiles, 1]) & open_pixels.any(1)
        tiles, entries, left = tiles[going], entries[going], left[going]
        if not len(tiles):
            return found
        gaussians = flatten_ids[entries.clamp(max=len(flatten_ids) - 1)].long()
        x, y, a, b, c, opacities = splats[gaussians][:, None].unbind(-1)
        dx, dy = x - centres[tiles, :, :1], y - centres[tiles, :, 1:]
        sigma = (a * dx * dx + c * dy * dy) / 2 + b * dx * dy
        alpha = (opacities * torch.exp(-sigma)).clamp(max=GSPLAT.max_alpha)
        hits = (entries < ranges[tiles, 1:])[:, None] & (sigma >= 0) & (alpha >= _MIN_ALPHA)
        after = left[..., None] * torch.where(hits, 1 - alpha, 1).cumprod(-1)
        tile, pixel, entry = (hits & (after > GSPLAT.min_transmittance)).nonzero().unbind(1)
        found.append(torch.stack([tiles[tile], pixel, gaussians[tile, entry]], 1))
        left, entries = after[..., -1], entries + _ENTRIES_AT_ONCE


def _require_valid_lists(ranges: Tensor, flatten_ids: Tensor, gaussians: int) -> None:
    if (
        (ranges[:, 0] < 0) | (ranges[:, 0] > ranges[:, 1]) | (ranges[:, 1] > len(flatten_ids))
    ).any():
        raise IndexError(f"isect_offsets: expected them to rise from 0 to {len(flatten_ids)}")
    if ((flatten_ids < 0) | (flatten_ids >= gaussians)).any():
        raise IndexError(f"flatten_ids: expected indices from 0 to {gaussians - 1}")


@torch.no_grad()
def rasterize_to_indices_in_range(
    range_start: int,
    range_end: int,
    transmittances: Tensor,
    means2d: Tensor,
    conics: Tensor,
    opacities: Tensor,
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,
    flatten_ids: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The Gaussian, pixel and image ids [M] of each contribution, by pixel and then by depth.

    The range is a part of every tile's list, in units of `tile_size` squared entries. Each pixel
    starts from its value in `transmittances` [..., H, W].
    """
    require_tensors(means2d=means2d, isect_offsets=isect_offsets, flatten_ids=flatten_ids)
    with their_names({"width": "image_width", "height": "image_height"}):
        width, height, tile = image_size(image_width, image_height, as_tile_size(tile_size))
    images, device = means2d.shape[:-2], means2d.device
    require_shape("means2d", means2d, *(means2d.shape[:-1] or [1]), 2)
    require_shape("conics", conics, *means2d.shape[:-1], 3)
    require_shape("opacities", opacities, *means2d.shape[:-1])
    require_shape("transmittances", transmittances, *images, height, width)
    require_shape("isect_offsets", isect_offsets, *images, *isect_offsets.shape[-2:])
    require_shape("flatten_ids", flatten_ids, flatten_ids.numel())
    require_same_device(
        means2d=means2d, conics=conics, opacities=opacities, transmittances=transmittances,
        isect_offsets=isect_offsets, flatten_ids=flatten_ids,
    )  # fmt: skip
    rows, columns = tile_grid(width, height, tile)
    ranges = as_ranges(isect_offsets, len(flatten_ids), None, (rows, columns)).reshape(-1, 2).long()
    _require_valid_lists(ranges, flatten_ids, opacities.numel())
    start = as_int("range_start", range_start)
    end = int(min(as_number("range_end", range_end), len(flatten_ids)))  # callers pass 1e10
    ranges = (ranges[:, :1] + ranges.new_tensor([start, end]) * tile**2).minimum(ranges[:, 1:])

    # The pixels' numbers, tile by tile. Those beyond the image's edges are -1, and start opaque.
    numbers = torch.arange(transmittances.numel(), device=device).view(
        math.prod(images), height, width
    )
    margins = 0, columns * tile - width, 0, rows * tile - height
    numbers = torch.nn.functional.pad(numbers, margins, value=-1)
    numbers = (
        numbers.view(len(numbers), rows, tile, columns, tile).transpose(2, 3).reshape(-1, tile**2)
    )
    splats = torch.cat([means2d, conics, opacities[..., None]], -1).reshape(-1, 6).float()

    found = [numbers.new_empty(0, 2)]
    tiles_at_once = math.ceil(_PIXELS_AT_ONCE / tile**2)
    for first in range(0, len(numbers), tiles_at_once):
        some = slice(first, first + tiles_at_once)
        pixels = numbers[some]
        places = torch.stack([pixels % width, pixels // width % height], -1)
        centres = places.float() + GSPLAT.pixel_center
        left = torch.where(pixels >= 0, transmittances.flatten()[pixels].float(), 0)
        for run in _blend_tiles(ranges[some], centres, left, splats, flatten_ids):
            found.append(torch.stack([pixels[run[:, 0], run[:, 1]], run[:, 2]], 1))
    pixel_ids, gaussian_ids = torch.cat(found).unbind(1)
    pixel_ids, order = pixel_ids.sort(stable=True)
    area = width * height
    return gaussian_ids[order] % means2d.shape[-2], pixel_ids % area, pixel_ids // area
