"""The renderer's two stages: projection into packed rows, and drawing from them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._arguments import as_choice, as_float32, image_size
from .._ops import draw, projection
from .._ops.options import (
    LENSES,
    PACKED_COLOR,
    PACKED_DEPTH,
    PACKED_PARTS,
    PLAIN_COLORS,
    ProjectionRules,
)
from .._runtime import as_int, as_number, dtype_name, require_same_device, require_tensors
from .._scene import Cameras, Gaussians, MarkedGaussians
from .._types import Projection

MAX_DEGREE = 4
BLUR = 0.3  # in square pixels; what gsplat and Inria's rasterizer add to each covariance
_RGB = 3


class InriaCamera(NamedTuple):
    """What Inria's rasterizer knows of a camera beside its view matrix."""

    projmatrix: Tensor
    campos: Tensor


class Splats(NamedTuple):
    """The result of projection, as the kernels of drawing read it."""

    means2d: Tensor
    packed: Tensor
    radii: Tensor
    features: Tensor | None
    """Colours that do not have three channels, and so are not packed."""
    channels: int
    inputs: projection.Inputs

    @property
    def size(self) -> Sequence[int]:
        return self.inputs.size

    def unpack(self) -> Projection:
        conics, opacities, rgb, depths = self.packed.split(PACKED_PARTS, -1)
        colors = rgb if self.channels == _RGB else rgb[..., :0]
        if self.features is not None:
            colors = torch.where(self.radii[..., :1] > 0, self.features, 0)
        return Projection(
            self.means2d, conics, colors, opacities[..., 0], self.radii, depths[..., 0]
        )


class Drawing(NamedTuple):
    """The result of drawing."""

    image: Tensor
    """With any depth as its last channel."""
    alphas: Tensor
    transmittance: Tensor
    counts: Tensor
    ranges: Tensor
    indices: Tensor
    entries: Tensor
    """How many the tiles' lists need."""


def degree_of(sh: Tensor, sh_rest: Tensor | None, degree: int | None, name: str) -> int:
    """The given degree of harmonics, or else the highest that the coefficients allow."""
    if degree is not None:
        return as_int(name, degree, 0, MAX_DEGREE)
    count = sh.shape[-2] if sh.dim() > 1 else 0
    if sh_rest is not None and sh_rest.dim() > 1:
        count += sh_rest.shape[-2]
    # Degree d has (d + 1)^2 coefficients. `torch.compile` could not follow a square root.
    return 4 if count >= 25 else 3 if count >= 16 else 2 if count >= 9 else 1 if count >= 4 else 0


def _for_each_camera(colors: Tensor, means: Tensor, means2d: Tensor) -> Tensor:
    """Colours that are not packed, with the leading axes of `means2d`."""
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


def projection_inputs(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    sh_degree: int | None,
    antialiased: bool | None,
    blur: float,
    min_radius: float,
    bare_compensation: bool = False,
    scale_factor: float = 1.0,
    inria: InriaCamera | None = None,
) -> tuple[projection.Inputs, Tensor | None]:
    """Checks a scene. Returns the operator's arguments, and any colours that are not packed."""
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    if not isinstance(cameras, Cameras):
        raise TypeError(f"cameras: expected Cameras, got {type(cameras).__name__}")
    means, quats, scales, opacities, colors, sh, sh_rest, covars, log_scales, logits = gaussians
    viewmats, intrinsics, width, height, model, near, far = cameras
    if means is None or viewmats is None or intrinsics is None:
        require_tensors(means=means, viewmats=viewmats, Ks=intrinsics)

    if antialiased is None:
        antialiased = isinstance(gaussians, MarkedGaussians) and gaussians.antialiased

    # Harmonics and colours of three channels go into the packed rows. Other colours stay apart.
    packed_colors, features, degree = None, None, PLAIN_COLORS
    sh_rest = as_float32("sh_rest", sh_rest)
    if sh is not None:
        if colors is not None:
            raise ValueError("colors, sh: expected at most one of them")
        packed_colors = as_float32("sh", sh)
        degree = degree_of(packed_colors, sh_rest, sh_degree, "sh_degree")
    elif sh_degree is not None:
        raise ValueError("sh_degree: needs Gaussians with sh")
    elif colors is not None:
        colors = as_float32("colors", colors)
        if colors.shape[-1:] == (_RGB,):
            packed_colors = colors
        else:
            features = colors

    rules = ProjectionRules(
        near=as_number("near", near),
        far=as_number("far", far),
        lens=as_choice("model", model, *LENSES),
        degree=degree,
        blur=as_number("blur", blur),
        min_radius=as_number("min_radius", min_radius),
        scale_factor=scale_factor,
        antialiased=antialiased,
        log_scales=log_scales,
        logit_opacity=logits and opacities is not None,
        bare_compensation=bare_compensation,
    )
    projmatrix, campos = inria or (None, None)
    inputs = projection.Inputs(
        as_float32("means", means),
        as_float32("quats", quats),
        as_float32("scales", scales),
        as_float32("covars", covars),
        as_float32("opacities", opacities),
        packed_colors,
        sh_rest,
        as_float32("viewmats", viewmats),
        as_float32("Ks", intrinsics),
        projmatrix,
        campos,
        image_size(width, height),
        *rules.for_schema(),
    )
    return inputs, features


def projected(inputs: projection.Inputs, features: Tensor | None) -> Splats:
    """Projects what `projection_inputs` returned."""
    means2d, packed, radii = projection.project(*inputs)
    if features is None:
        return Splats(means2d, packed, radii, None, 0 if inputs.colors is None else _RGB, inputs)
    features = _for_each_camera(features, inputs.means, means2d)
    return Splats(means2d, packed, radii, features, features.shape[-1], inputs)


def project_packed(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    sh_degree: int | None = None,
    antialiased: bool | None = False,
    blur: float = BLUR,
    min_radius: float = 0.0,
    bare_compensation: bool = False,
    scale_factor: float = 1.0,
    inria: InriaCamera | None = None,
) -> Splats:
    """Checks a scene and projects it. `inria` selects the rules of that rasterizer."""
    inputs, features = projection_inputs(
        gaussians,
        cameras,
        sh_degree=sh_degree,
        antialiased=antialiased,
        blur=blur,
        min_radius=min_radius,
        bare_compensation=bare_compensation,
        scale_factor=scale_factor,
        inria=inria,
    )
    return projected(inputs, features)


def as_background(background: Tensor, *, images: Sequence[int], channels: int) -> Tensor:
    """`images` is the shape of their leading axes."""
    background = as_float32("background", background)
    if background.shape not in ((channels,), (*images, channels)):
        raise ValueError(
            f"background: expected shape [{channels}], or that for each image,"
            f" got {list(background.shape)}"
        )
    return background


def _as_background(background: Tensor, splats: Splats, with_depth: bool) -> Tensor:
    background = as_background(
        background, images=splats.means2d.shape[:-2], channels=splats.channels
    )
    return torch.nn.functional.pad(background, (0, 1)) if with_depth else background


def draw_packed(
    splats: Splats,
    dialect: Sequence[float],
    *,
    with_depth: bool = False,
    background: Tensor | None = None,
    absgrad: Tensor | None = None,
    capacity: int | None = None,
) -> Drawing:
    """Bins and blends the splats. `dialect` is from `as_dialect`; the rest is as for `render`."""
    means2d, packed, radii, features, channels, projected_from = splats
    if features is not None and with_depth:
        features = torch.cat([features, packed[..., PACKED_DEPTH:]], -1)
    inputs = draw.Inputs(
        means2d,
        packed,
        features,
        (PACKED_COLOR if channels else PACKED_DEPTH, channels + 1 if with_depth else channels),
        None if background is None else _as_background(background, splats, with_depth),
        projected_from.size,
        dialect,
    )
    inria = projected_from.projmatrix is not None
    return Drawing(*draw.draw(*inputs, as_float32("absgrad", absgrad), radii, inria, capacity))


def expected_depth(accumulated: Tensor, alphas: Tensor) -> Tensor:
    return accumulated / alphas.clamp(min=1e-10)
