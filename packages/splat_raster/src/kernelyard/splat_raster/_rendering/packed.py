"""Projection into packed rows, and binning and blending from those rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._arguments import as_choice, as_float32, image_size
from .._ops import draw, projection
from .._ops.projection import PACKED_COLOR, PACKED_DEPTH, PACKED_PARTS, PLAIN_COLORS
from .._runtime import as_int, as_number, dtype_name, require_same_device, require_tensors
from .._scene import Cameras, Gaussians
from .._types import Projection

MAX_DEGREE = 4


class Splats(NamedTuple):
    """The result of projection, as the kernels like it."""

    means2d: Tensor
    packed: Tensor
    radii: Tensor
    features: Tensor | None
    """Colours that do not have three channels, and so are not packed."""
    channels: int
    size: tuple[int, int, int]

    def unpack(self) -> Projection:
        conics, opacities, rgb, depths = self.packed.split(PACKED_PARTS, -1)
        colors = rgb if self.channels == 3 else rgb[..., :0]
        if self.features is not None:
            colors = torch.where(self.radii[..., :1] > 0, self.features, 0)
        return Projection(
            self.means2d, conics, colors, opacities[..., 0], self.radii, depths[..., 0]
        )


def degree_of(sh: Tensor, sh_rest: Tensor | None, degree: int | None, name: str) -> int:
    """By default, the highest that the coefficients allow."""
    if degree is not None:
        return as_int(name, degree, 0, MAX_DEGREE)
    count = sh.shape[-2] if sh.dim() > 1 else 0
    if sh_rest is not None and sh_rest.dim() > 1:
        count += sh_rest.shape[-2]
    return 4 if count >= 25 else 3 if count >= 16 else 2 if count >= 9 else 1 if count >= 4 else 0


def _per_camera(colors: Tensor, means: Tensor, means2d: Tensor) -> Tensor:
    rows, shared = means2d.shape[:-1], means.shape[:-1]
    require_same_device(means=means, colors=colors)
    if colors.shape[:-1] not in (rows, shared) or not colors.shape[-1]:
        raise ValueError(
            f"colors: expected shape [{', '.join(map(str, shared))}, D], with or without a camera"
            f" axis, and D >= 1, got {list(colors.shape)}"
        )
    if not colors.is_floating_point():
        raise TypeError(f"colors: expected dtype float32, got {dtype_name(colors)}")
    for _ in range(len(rows) + 1 - colors.dim()):
        colors = colors.unsqueeze(-3)
    return colors.expand(*rows, -1)


def project_packed(
    gaussians: Gaussians,
    cameras: Cameras,
    sh_degree: int | None,
    antialiased: bool,
    blur: float,
    min_radius: float,
    *,
    bare_compensation: bool = False,
    scale_factor: float = 1.0,
    inria: tuple[Tensor, Tensor] | tuple[None, None] = (None, None),
) -> Splats:
    """`inria` is that rasterizer's projection matrix and camera position, and selects its rules."""
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    if not isinstance(cameras, Cameras):
        raise TypeError(f"cameras: expected Cameras, got {type(cameras).__name__}")
    require_tensors(means=gaussians.means, viewmats=cameras.viewmats, Ks=cameras.Ks)
    colors, sh = as_float32("colors", gaussians.colors), as_float32("sh", gaussians.sh)
    sh_rest = as_float32("sh_rest", gaussians.sh_rest)
    if sh is not None and colors is not None:
        raise ValueError("colors, sh: expected at most one of them")
    if sh is None and sh_degree is not None:
        raise ValueError("sh_degree: needs Gaussians with sh")
    features = None if colors is None or colors.shape[-1:] == (3,) else colors
    tint = sh if colors is None else colors if features is None else None

    size = image_size(cameras.width, cameras.height)
    means2d, packed, radii = projection.project(
        as_float32("means", gaussians.means),
        as_float32("quats", gaussians.quats),
        as_float32("scales", gaussians.scales),
        as_float32("covars", gaussians.covars),
        as_float32("opacities", gaussians.opacities),
        tint,
        sh_rest,
        as_float32("viewmats", cameras.viewmats),
        as_float32("Ks", cameras.Ks),
        *inria,
        size,
        (
            as_number("near", cameras.near),
            as_number("far", cameras.far),
            as_number("blur", blur),
            as_number("min_radius", min_radius),
            scale_factor,
        ),
        (
            as_choice("model", cameras.model, "pinhole", "ortho", "fisheye"),
            PLAIN_COLORS if sh is None else degree_of(sh, sh_rest, sh_degree, "sh_degree"),
            1 if antialiased else 0,
            1 if gaussians.log_scales else 0,
            1 if gaussians.logit_opacity and gaussians.opacities is not None else 0,
            1 if bare_compensation else 0,
        ),
    )
    if features is None:
        return Splats(means2d, packed, radii, None, 0 if tint is None else 3, size)
    features = _per_camera(features, gaussians.means, means2d)
    return Splats(means2d, packed, radii, features, features.shape[-1], size)


def draw_packed(
    splats: Splats,
    dialect: list[float],
    with_depth: bool,
    background: Tensor | None,
    absgrad: Tensor | None = None,
    capacity: int | None = None,
    *,
    inria: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the image, with any depth as its last channel; the alphas; and the list entries."""
    means2d, packed, radii, features, channels, size = splats
    background = as_float32("background", background)
    if background is not None:
        if background.shape not in ((channels,), (*means2d.shape[:-2], channels)):
            raise ValueError(
                f"background: expected shape [{channels}], or that for each image,"
                f" got {list(background.shape)}"
            )
        if with_depth:
            background = torch.nn.functional.pad(background, (0, 1))
    if features is not None and with_depth:
        features = torch.cat([features, packed[..., PACKED_DEPTH:]], -1)
    image, alphas, _, _, _, _, entries = draw.draw(
        means2d,
        packed,
        features,
        (PACKED_COLOR if channels else PACKED_DEPTH, channels + with_depth),
        background,
        size,
        dialect,
        as_float32("absgrad", absgrad),
        radii,
        inria,
        capacity,
    )
    return image, alphas, entries


def expected_depth(accumulated: Tensor, alphas: Tensor) -> Tensor:
    return accumulated / alphas.clamp(min=1e-10)
