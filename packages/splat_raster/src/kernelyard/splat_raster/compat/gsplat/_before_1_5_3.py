"""What differs in gsplat 1.5.0 to 1.5.2, which have cameras but no batch axes."""

from typing import Any

from torch import Tensor

from .._errors import their_names
from . import _stages, rendering, strategy

__all__ = [
    "DefaultStrategy",
    "fully_fused_projection",
    "isect_offset_encode",
    "isect_tiles",
    "rasterization",
]

_NAMES = {"n_images": "n_cameras", "image_ids": "camera_ids"}
_SEGMENTED_AT, _FTHETA_AT = 24, 31  # where 1.5.3 put two new arguments of `rasterization`
_DENSE_RESULTS = 5  # of a projection that is not packed


class DefaultStrategy(strategy.DefaultStrategy):
    """It resets the opacities at step 0 too."""

    _RESETS_AT_STEP_0 = True


def rasterization(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """As 1.5.3's, without `segmented` and `ftheta_coeffs` among the positional arguments."""
    given = list(arguments)
    for position, default in ((_SEGMENTED_AT, False), (_FTHETA_AT, None)):
        if len(given) > position:
            given.insert(position, default)
    return rendering.rasterization(*given, **options)


def fully_fused_projection(*arguments: Any, **options: Any) -> tuple[Tensor | None, ...]:
    """As 1.5.3's, but a packed result does not start with `batch_ids`."""
    results = _stages.fully_fused_projection(*arguments, **options)
    return results if len(results) == _DENSE_RESULTS else results[1:]


def isect_tiles(
    means2d: Tensor,
    radii: Tensor,
    depths: Tensor,
    tile_size: int,
    tile_width: int,
    tile_height: int,
    sort: bool = True,
    packed: bool = False,
    n_cameras: int | None = None,
    camera_ids: Tensor | None = None,
    gaussian_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    with their_names(_NAMES):
        return _stages.isect_tiles(
            means2d,
            radii,
            depths,
            tile_size,
            tile_width,
            tile_height,
            sort=sort,
            packed=packed,
            n_images=n_cameras,
            image_ids=camera_ids,
            gaussian_ids=gaussian_ids,
        )


def isect_offset_encode(
    isect_ids: Tensor, n_cameras: int, tile_width: int, tile_height: int
) -> Tensor:
    with their_names(_NAMES):
        return _stages.isect_offset_encode(isect_ids, n_cameras, tile_width, tile_height)
