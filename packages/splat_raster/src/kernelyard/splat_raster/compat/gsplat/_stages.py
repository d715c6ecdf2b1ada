"""gsplat's stage functions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._arguments import as_float32, image_size
from ..._ops import binning, raster
from ..._ops.options import PACKED_PARTS, as_dialect
from ..._rendering import stages
from ..._rendering.packed import project_packed
from ..._runtime import (
    as_int,
    as_int32,
    dtype_name,
    require_same_device,
    require_shape,
    require_tensors,
)
from ..._scene import Cameras, Gaussians
from ..._types import GSPLAT, tile_grid
from .._errors import their_names
from ._gradients import absgrad_probe, sparse_gradients

__all__ = [
    "fully_fused_projection",
    "isect_offset_encode",
    "isect_tiles",
    "rasterize_to_pixels",
    "spherical_harmonics",
]

# Our arguments' names, and gsplat's.
NAMES = {
    "model": "camera_model",
    "near": "near_plane",
    "far": "far_plane",
    "blur": "eps2d",
    "min_radius": "radius_clip",
    "sh": "colors",
    "background": "backgrounds",
    "ranges": "isect_offsets",
    "indices": "flatten_ids",
}


class Visible(NamedTuple):
    """The pairs of a camera and a Gaussian that are not culled, which a packed result keeps.

    `rows` indexes the flattened axes [..., C, N], and the three ids spell the same pairs out.
    """

    rows: Tensor
    batch_ids: Tensor
    camera_ids: Tensor
    gaussian_ids: Tensor

    @staticmethod
    def among(radii: Tensor) -> "Visible":
        cameras, count = (max(size, 1) for size in radii.shape[-3:-1])
        rows = radii[..., 0].flatten().nonzero()[:, 0]
        images = rows // count
        return Visible(rows, images // cameras, images % cameras, rows % count)

    def take(self, tensor: Tensor) -> Tensor:
        """Packs a tensor [..., C, N, X] into [nnz, X]."""
        return tensor.flatten(0, -2).index_select(0, self.rows)


def as_gaussians(
    means: Tensor,
    quats: Tensor | None,
    scales: Tensor | None,
    opacities: Tensor | None,
    covars: Tensor | None,
) -> Gaussians:
    """In gsplat, covariances override quaternions and scales."""
    if covars is None:
        return Gaussians(means, quats, scales, opacities)
    return Gaussians(means, opacities=opacities, covars=covars)


def as_tile_size(tile_size: int) -> int:
    return as_int("tile_size", tile_size, 1, 1024)


def require_camera_axis(means: Tensor, viewmats: Tensor, packed: bool, sparse_grad: bool) -> None:
    """Checks what gsplat asks beyond `render`: a camera axis, and what sparse gradients need."""
    require_tensors(means=means, viewmats=viewmats)
    if means.dim() >= 2 and viewmats.dim() != means.dim() + 1:
        axes = ", ".join(map(str, [*means.shape[:-2], "C", 4, 4]))
        raise ValueError(f"viewmats: expected shape [{axes}], got {list(viewmats.shape)}")
    if sparse_grad and (not packed or means.dim() > 2):
        raise ValueError("sparse_grad: needs packed=True, and no batch axes")


def _require_mask(masks: Tensor, *shape: int) -> None:
    require_shape("masks", masks, *shape)
    if masks.dtype != torch.bool:
        raise TypeError(f"masks: expected dtype bool, got {dtype_name(masks)}")


def fully_fused_projection(
    means: Tensor,
    covars: Tensor | None,
    quats: Tensor | None,
    scales: Tensor | None,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    eps2d: float = 0.3,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    packed: bool = False,
    sparse_grad: bool = False,
    calc_compensations: bool = False,
    camera_model: Any = "pinhole",
    opacities: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    """Returns radii, means2d, depths, conics and compensations; when packed, three ids lead."""
    require_camera_axis(means, viewmats, packed, sparse_grad)
    seen: list[Tensor] = []
    constant = opacities.detach() if isinstance(opacities, Tensor) else opacities
    gaussians = as_gaussians(means, quats, scales, constant, covars)
    if sparse_grad:
        gaussians = sparse_gradients(gaussians, seen, "means", "quats", "scales", "covars")
    with their_names(NAMES):
        means2d, rows, radii, *_ = project_packed(
            gaussians,
            Cameras(viewmats, Ks, width, height, camera_model, near_plane, far_plane),
            antialiased=calc_compensations,
            blur=eps2d,
            min_radius=radius_clip,
            bare_compensation=True,
        )
    ids: list[Tensor] = []
    if packed:
        visible = Visible.among(radii)
        seen.append(visible.gaussian_ids)
        ids = [visible.batch_ids, visible.camera_ids, visible.gaussian_ids]
        means2d, rows, radii = map(visible.take, (means2d, rows, radii))
    conics, compensations, _, depths = rows.split(PACKED_PARTS, -1)
    factors = compensations[..., 0].contiguous() if calc_compensations else None
    return *ids, radii, means2d, depths[..., 0].contiguous(), conics.contiguous(), factors


def spherical_harmonics(
    degrees_to_use: int, dirs: Tensor, coeffs: Tensor, masks: Tensor | None = None
) -> Tensor:
    """Rows that `masks` leaves out are zeros, whatever they held."""
    if masks is not None:
        require_tensors(dirs=dirs, coeffs=coeffs)
        _require_mask(masks, *dirs.shape[:-1])
        require_same_device(dirs=dirs, masks=masks)
        dirs = torch.where(masks[..., None], dirs, 0)
    with their_names({"degree": "degrees_to_use", "directions": "dirs", "sh": "coeffs"}):
        colors = stages.spherical_harmonics(dirs, coeffs, degree=degrees_to_use)
    return colors if masks is None else torch.where(masks[..., None], colors, 0)


def _tile_bits(tile_width: int, tile_height: int) -> int:
    """The width of the tile's field in gsplat's sort key: image | tile | 32 bits of depth."""
    return (as_int("tile_width", tile_width) * as_int("tile_height", tile_height)).bit_length()


@torch.no_grad()
def isect_tiles(
    means2d: Tensor,
    radii: Tensor,
    depths: Tensor,
    tile_size: int,
    tile_width: int,
    tile_height: int,
    sort: bool = True,
    segmented: bool = False,
    packed: bool = False,
    n_images: int | None = None,
    image_ids: Tensor | None = None,
    gaussian_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns tiles_per_gauss, isect_ids and flatten_ids, from the Gaussians' boxes."""
    require_tensors(means2d=means2d, radii=radii, depths=depths)
    if packed:
        require_tensors(image_ids=image_ids)
    tile, bits = as_tile_size(tile_size), _tile_bits(tile_width, tile_height)
    depths = as_float32("depths", depths)
    ranges, indices = binning.bin_tiles(
        as_float32("means2d", means2d),
        radii,
        depths,
        None,
        None,
        image_ids if packed else None,
        as_int("n_images", n_images) if packed else 0,
        image_size(tile_width * tile, tile_height * tile, tile),
        as_dialect(GSPLAT),
        None,
        True,
    )
    # The lists are sorted already, and the keys that gsplat would have sorted follow from them.
    lengths = (ranges[..., 1] - ranges[..., 0]).flatten().long()
    list_ids = torch.arange(len(lengths), device=lengths.device)
    per_image = max(tile_width * tile_height, 1)
    tiles = (list_ids // per_image << bits | list_ids % per_image) << 32
    depth_bits = depths.flatten()[indices].view(torch.int32).long() & 0xFFFFFFFF
    keys = tiles.repeat_interleave(lengths, output_size=len(indices)) | depth_bits
    counts = indices.new_zeros(depths.numel()).index_add_(0, indices, torch.ones_like(indices))
    if not sort:
        indices, order = indices.sort(stable=True)
        keys = keys[order]
    return counts.view(depths.shape), keys, indices


@torch.no_grad()
def isect_offset_encode(
    isect_ids: Tensor, n_images: int, tile_width: int, tile_height: int
) -> Tensor:
    """Where each tile's list starts in the sorted keys, as [n_images, tile_height, tile_width]."""
    require_tensors(isect_ids=isect_ids)
    require_shape("isect_ids", isect_ids, isect_ids.numel())
    if isect_ids.dtype != torch.int64:
        raise TypeError(f"isect_ids: expected dtype int64, got {dtype_name(isect_ids)}")
    bits = _tile_bits(tile_width, tile_height)
    images = torch.arange(as_int("n_images", n_images), device=isect_ids.device)
    tiles = torch.arange(tile_width * tile_height, device=isect_ids.device)
    firsts = (images[:, None] << bits | tiles) << 32
    offsets = torch.searchsorted(isect_ids.contiguous(), firsts, out_int32=True)
    return offsets.view(n_images, tile_height, tile_width)


def as_ranges(offsets: Tensor, entries: int, masks: Tensor | None, grid: tuple[int, int]) -> Tensor:
    """Turns gsplat's list starts into (start, end) ranges for a grid of (rows, columns).

    A list ends where the next starts, and a masked tile's is empty. gsplat allows more tiles than
    the image needs, and those are cut off.
    """
    rows, columns = grid
    if offsets.dim() < 2 or offsets.shape[-2] < rows or offsets.shape[-1] < columns:
        raise ValueError(
            f"isect_offsets: expected shape [..., {rows}, {columns}], got {list(offsets.shape)}"
        )
    starts = as_int32("isect_offsets", offsets)
    ends = torch.nn.functional.pad(starts.flatten(), (0, 1), value=entries)[1:].view(starts.shape)
    if masks is not None:
        _require_mask(masks, *starts.shape)
        require_same_device(isect_offsets=offsets, masks=masks)
        ends = torch.where(masks, ends, starts)
    return torch.stack([starts, ends], -1)[..., :rows, :columns, :]


def rasterize_to_pixels(
    means2d: Tensor,
    conics: Tensor,
    colors: Tensor,
    opacities: Tensor,
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,
    flatten_ids: Tensor,
    backgrounds: Tensor | None = None,
    masks: Tensor | None = None,
    packed: bool = False,
    absgrad: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the colours and alphas. The shapes tell whether the Gaussians are packed."""
    gaussians = {"means2d": means2d, "conics": conics, "colors": colors, "opacities": opacities}
    require_tensors(**gaussians, isect_offsets=isect_offsets, flatten_ids=flatten_ids)
    with their_names({**NAMES, "width": "image_width", "height": "image_height"}):
        size = image_size(image_width, image_height, as_tile_size(tile_size))
        image, alphas, _, _ = raster.rasterize(
            as_float32("means2d", means2d),
            as_float32("conics", conics),
            as_float32("colors", colors),
            as_float32("opacities", opacities),
            as_float32("backgrounds", backgrounds),
            as_ranges(isect_offsets, flatten_ids.numel(), masks, tile_grid(*size)),
            flatten_ids,
            size,
            as_dialect(GSPLAT),
            as_float32("means2d", absgrad_probe(*gaussians.values(), backgrounds))
            if absgrad
            else None,
            True,
        )
    return image, alphas
