"""gsplat's whole renderer."""

import enum
import math
from typing import Any

import torch
from torch import Tensor

from ..._arguments import as_choice
from ..._ops.options import PACKED_DEPTH, PACKED_OPACITY, as_dialect
from ..._rendering.packed import Splats, draw_packed, expected_depth, project_packed
from ..._runtime import require_tensors
from ..._scene import Cameras
from ..._types import GSPLAT, tile_grid
from .._errors import their_names
from ._gradients import absgrad_probe, repack, sparse_gradients
from ._meta import Later, Meta
from ._stages import (
    NAMES,
    Visible,
    as_gaussians,
    as_tile_size,
    isect_offset_encode,
    isect_tiles,
    require_camera_axis,
)

__all__ = ["RollingShutterType", "rasterization"]


class RollingShutterType(enum.Enum):
    """Only GLOBAL is supported."""

    ROLLING_TOP_TO_BOTTOM = 0
    ROLLING_LEFT_TO_RIGHT = 1
    ROLLING_BOTTOM_TO_TOP = 2
    ROLLING_RIGHT_TO_LEFT = 3
    GLOBAL = 4


def _refuse(**options: object) -> None:
    """Raises for the first of these options that is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{name}: this option of gsplat is not supported")


def _meta(splats: Splats, means2d: Tensor, visible: Visible | None, tile: int) -> Meta:
    """Builds gsplat's `meta`.

    The images are drawn from shorter tile lists than gsplat's, so its lists are made only if they
    are read. `visible` is given for a packed call.
    """
    images = splats.radii.shape[:-2]  # the batch axes, then the cameras
    width, height, _ = splats.size
    rows, columns = tile_grid(width, height, tile)
    radii = visible.take(splats.radii) if visible else splats.radii
    recording = torch.is_grad_enabled()

    def packed_part(which: int | slice) -> Tensor:
        with torch.set_grad_enabled(recording):
            whole = visible.take(splats.packed) if visible else splats.packed
            return whole[..., which].contiguous()

    built: dict[str, Tensor] = {}

    def lists() -> dict[str, Tensor]:
        if built:
            return built
        built["tiles_per_gauss"], built["isect_ids"], built["flatten_ids"] = isect_tiles(
            means2d,
            radii,
            packed_part(PACKED_DEPTH),
            tile_size=tile,
            tile_width=columns,
            tile_height=rows,
            packed=visible is not None,
            n_images=math.prod(images),
            image_ids=visible.batch_ids * images[-1] + visible.camera_ids if visible else None,
        )
        return built

    def offsets() -> Tensor:
        flat = isect_offset_encode(lists()["isect_ids"], math.prod(images), columns, rows)
        return flat.view(*images, rows, columns)

    return Meta(
        batch_ids=visible.batch_ids if visible else None,
        camera_ids=visible.camera_ids if visible else None,
        gaussian_ids=visible.gaussian_ids if visible else None,
        radii=radii,
        means2d=means2d,
        depths=Later(lambda: packed_part(PACKED_DEPTH)),
        conics=Later(lambda: packed_part(slice(PACKED_OPACITY))),
        opacities=Later(lambda: packed_part(PACKED_OPACITY)),
        tile_width=columns,
        tile_height=rows,
        tiles_per_gauss=Later(lambda: lists()["tiles_per_gauss"]),
        isect_ids=Later(lambda: lists()["isect_ids"]),
        flatten_ids=Later(lambda: lists()["flatten_ids"]),
        isect_offsets=Later(offsets),
        width=width,
        height=height,
        tile_size=tile,
        n_batches=math.prod(images[:-1]),
        n_cameras=images[-1],
    )


def rasterization(
    means: Tensor,
    quats: Tensor | None,
    scales: Tensor | None,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,
    render_mode: str = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: str = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: Any = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,
    with_ut: bool = False,
    with_eval3d: bool = False,
    radial_coeffs: Tensor | None = None,
    tangential_coeffs: Tensor | None = None,
    thin_prism_coeffs: Tensor | None = None,
    ftheta_coeffs: object = None,
    rolling_shutter: enum.Enum = RollingShutterType.GLOBAL,
    viewmats_rs: Tensor | None = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Returns the images [..., C, H, W, X], their alphas [..., C, H, W, 1], and `meta`.

    `packed` and `tile_size` shape only `meta`; `channel_chunk` and `segmented` change nothing.
    """
    _refuse(
        distributed=bool(distributed),
        with_ut=bool(with_ut),
        with_eval3d=bool(with_eval3d),
        radial_coeffs=radial_coeffs,
        tangential_coeffs=tangential_coeffs,
        thin_prism_coeffs=thin_prism_coeffs,
        ftheta_coeffs=ftheta_coeffs,
        rolling_shutter=getattr(rolling_shutter, "name", None) != "GLOBAL",
        viewmats_rs=viewmats_rs,
    )
    if camera_model == "ftheta":
        raise NotImplementedError("camera_model: gsplat's 'ftheta' is not supported")
    as_choice("render_mode", render_mode, "RGB", "D", "ED", "RGB+D", "RGB+ED")
    antialiased = bool(as_choice("rasterize_mode", rasterize_mode, "classic", "antialiased"))
    require_camera_axis(means, viewmats, packed, sparse_grad)
    require_tensors(opacities=opacities, colors=colors)
    tile = as_tile_size(tile_size)

    gaussians = as_gaussians(means, quats, scales, opacities, covars)
    seen: list[Tensor] = []
    if sparse_grad:
        names = ["quats", "scales"]
        if sh_degree is None:  # as upstream, the means' gradient stays dense if harmonics add to it
            names.append("means")
        gaussians = sparse_gradients(gaussians, seen, *names)
    if not render_mode.startswith("RGB"):
        sh_degree = backgrounds = None
    elif sh_degree is None:
        gaussians = gaussians._replace(colors=colors)
    else:
        gaussians = gaussians._replace(sh=colors)
    cameras = Cameras(viewmats, Ks, width, height, camera_model, near_plane, far_plane)

    with their_names(NAMES):
        splats = project_packed(
            gaussians,
            cameras,
            sh_degree=sh_degree,
            antialiased=antialiased,
            blur=eps2d,
            min_radius=radius_clip,
        )
        visible = Visible.among(splats.radii) if packed else None
        means2d = visible.take(splats.means2d) if visible else splats.means2d
        probe = absgrad_probe(means2d, splats.features, backgrounds) if absgrad else None
        if visible:
            seen.append(visible.gaussian_ids)
            probe = None if probe is None else repack(probe, splats.means2d, visible.rows)
            splats = splats._replace(means2d=repack(means2d, splats.means2d, visible.rows))
        drawing = draw_packed(
            splats,
            as_dialect(GSPLAT),
            with_depth=render_mode != "RGB",
            background=backgrounds,
            absgrad=probe,
        )
    image, alphas = drawing.image, drawing.alphas
    if render_mode.endswith("ED"):
        features, depths = image.split([splats.channels, 1], -1)
        image = torch.cat([features, expected_depth(depths, alphas)], -1)
    return image, alphas, _meta(splats, means2d, visible, tile)
