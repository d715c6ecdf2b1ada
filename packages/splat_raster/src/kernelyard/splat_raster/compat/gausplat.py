"""The `rasterize` and `rasterize_backward` shaders of gausplat-renderer, for CUDA and CPU tensors.

Indices may be int32, int64 or uint32. Opacities are logits. Neither function records a gradient.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .._ops import raster
from .._ops.options import as_dialect
from .._runtime import (
    as_float,
    as_int,
    names_wrong_types,
    require_rank,
    require_shape,
    require_tensors,
)
from .._types import GAUSPLAT, TILE, tile_grid
from ._errors import their_names

__all__ = ["BackwardOutputs", "Outputs", "rasterize", "rasterize_backward"]

# The operators' argument names, and gausplat's.
_NAMES = {
    "means2d": "positions_2d",
    "conics": "conics",
    "colors": "colors_rgb_3d",
    "opacities": "opacities_3d",
    "ranges": "tile_point_ranges",
    "indices": "point_indices",
    "counts": "point_rendered_counts",
    "transmittance": "transmittances",
    "grad_image": "colors_rgb_2d_grad",
}


class Outputs(NamedTuple):
    colors_rgb_2d: Tensor
    """[H, W, 3]"""
    point_rendered_counts: Tensor
    """[H, W] int32: the position in its list, from 1, of the last entry blended; 0 if none."""
    transmittances: Tensor
    """[H, W]"""


class BackwardOutputs(NamedTuple):
    colors_rgb_3d_grad: Tensor
    """[P, 3]"""
    conics_grad: Tensor
    """[P, 3]. The middle entry is one off-diagonal of a symmetric matrix: half of autograd's."""
    opacities_3d_grad: Tensor
    """[P, 1], with respect to the logits."""
    positions_2d_grad: Tensor
    """[P, 2]"""


def _scene(size: tuple[int, int], tile_counts: tuple[int, int], *inputs: Tensor) -> raster.Inputs:
    """The leading arguments of both operators. The inputs are in the order of `_NAMES`."""
    positions, conics, colors, opacities, ranges, indices = map(as_float, _NAMES.values(), inputs)
    width, height = as_int("image_size_x", size[0]), as_int("image_size_y", size[1])
    rows, columns = tile_grid(width, height)
    if tile_counts != (columns, rows):
        raise ValueError(
            f"tile_count_x, tile_count_y: expected {(columns, rows)} for 16x16 tiles, "
            f"got {tile_counts}"
        )
    require_rank("positions_2d", positions, "P", "2")
    require_shape("colors_rgb_3d", colors, len(positions), 3)
    require_shape("opacities_3d", opacities, len(positions), 1)
    require_shape("tile_point_ranges", ranges, rows, columns, 2)
    return raster.Inputs(
        means2d=positions,
        conics=conics,
        colors=colors,
        opacities=opacities[:, 0],
        background=None,
        ranges=ranges,
        indices=indices,
        size=(width, height, TILE),
        dialect=as_dialect(GAUSPLAT),
    )


@names_wrong_types
def rasterize(
    *,
    image_size_x: int,
    image_size_y: int,
    tile_count_x: int,
    tile_count_y: int,
    colors_rgb_3d: Tensor,
    conics: Tensor,
    opacities_3d: Tensor,
    point_indices: Tensor,
    positions_2d: Tensor,
    tile_point_ranges: Tensor,
    check: bool = True,
) -> Outputs:
    """Blends the lists as given, with no background. `check` is as for `splat_raster.rasterize`."""
    inputs = (positions_2d, conics, colors_rgb_3d, opacities_3d, tile_point_ranges, point_indices)
    scene = _scene((image_size_x, image_size_y), (tile_count_x, tile_count_y), *inputs)
    with torch.no_grad(), their_names(_NAMES):
        image, _, transmittance, counts = raster.rasterize(*scene, None, check)
    return Outputs(image, counts, transmittance)


@names_wrong_types
def rasterize_backward(
    *,
    image_size_x: int,
    image_size_y: int,
    point_count: int,
    tile_count_x: int,
    tile_count_y: int,
    colors_rgb_2d_grad: Tensor,
    colors_rgb_3d: Tensor,
    conics: Tensor,
    opacities_3d: Tensor,
    point_indices: Tensor,
    point_rendered_counts: Tensor,
    positions_2d: Tensor,
    tile_point_ranges: Tensor,
    transmittances: Tensor,
    check: bool = True,
) -> BackwardOutputs:
    """The gradients, given the counts and transmittances that `rasterize` returned."""
    inputs = (positions_2d, conics, colors_rgb_3d, opacities_3d, tile_point_ranges, point_indices)
    scene = _scene((image_size_x, image_size_y), (tile_count_x, tile_count_y), *inputs)
    if point_count != len(positions_2d):
        raise ValueError(
            f"point_count: expected {len(positions_2d)}, as in positions_2d, got {point_count}"
        )
    require_tensors(transmittances=transmittances, point_rendered_counts=point_rendered_counts)
    grad_image = as_float("colors_rgb_2d_grad", colors_rgb_2d_grad)
    with torch.no_grad(), their_names(_NAMES):
        positions, conics, colors, opacities, _ = raster.rasterize_backward(
            *scene, grad_image, None, transmittances, point_rendered_counts, False, check
        )
    conics[:, 1] *= 0.5
    return BackwardOutputs(colors, conics, opacities[:, None], positions)
