"""The operator of binning, on a separate tensor for each field of the Gaussians."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .._plugin import guard, operators
from .._runtime import as_int32
from .lists import OUT_OF_MEMORY, IndexAllocator, empty_ranges, fake_indices
from .options import Size


def _ranges_for(means2d: Tensor, image_ids: Tensor | None, images: int, size: Size) -> Tensor:
    """Without `image_ids`, the Gaussians' leading axes are the images."""
    return empty_ranges(means2d, means2d.shape[:-2] if image_ids is None else [images], size)


def _fake_lists(
    means2d: Tensor, image_ids: Tensor | None, images: int, size: Size, capacity: int | None,
    **_: object,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _ranges_for(means2d, image_ids, images, size), fake_indices(means2d, capacity)


def _bin_tiles(
    means2d: Tensor, radii: Tensor, depths: Tensor, conics: Tensor | None,
    opacities: Tensor | None, image_ids: Tensor | None, images: int, size: Size,
    dialect: Sequence[float], capacity: int | None, check: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    ranges = _ranges_for(means2d, image_ids, images, size)
    allocator, entries = IndexAllocator(ranges), ranges.new_empty((), dtype=torch.int64)
    if image_ids is not None:
        image_ids = as_int32("image_ids", image_ids)
    can_fail = capacity is not None or image_ids is not None
    try:
        bits = _C.bin_tiles(
            (means2d, conics, None, opacities), as_int32("radii", radii), depths, image_ids, size,
            dialect, capacity, (ranges, allocator, entries), check and can_fail,
        )  # fmt: skip
    except OUT_OF_MEMORY as error:
        allocator.blame_long_lists(error, capacity)
        raise
    if bits:
        overflow = f"capacity: the lists need more than {capacity} entries; {int(entries)} would do"
        raise guard.error(bits, capacity=overflow, indices=f"image_ids: expected 0 to {images - 1}")
    return ranges, allocator.indices


bin_tiles = operators.define(
    "bin_tiles(Tensor means2d, Tensor radii, Tensor depths, Tensor? conics, Tensor? opacities,"
    " Tensor? image_ids, SymInt images, SymInt[] size, float[] dialect, SymInt? capacity,"
    " bool check) -> (Tensor, Tensor)",
    kernel=_bin_tiles,
    fake=_fake_lists,
    dynamic_size=True,
)
