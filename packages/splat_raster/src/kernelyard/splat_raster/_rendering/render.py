"""The whole renderer."""

from typing import Literal

import torch
from torch import Tensor

from .._arguments import as_capacity, as_choice
from .._ops.inference import infer
from .._ops.options import as_dialect
from .._ops.projection import Inputs
from .._runtime import as_number
from .._scene import Cameras, Gaussians
from .._types import GSPLAT, Rendering
from .packed import (
    BLUR,
    Splats,
    as_background,
    draw_packed,
    expected_depth,
    projected,
    projection_inputs,
)

Depth = Literal["expected", "accumulated"] | None

_USUAL_DIALECT = as_dialect(GSPLAT)


def _dialect_with(max_alpha: float) -> tuple[float, ...]:
    cap = as_number("max_alpha", max_alpha)
    if not 0 < cap < 1:
        raise ValueError(f"max_alpha: expected a number between 0 and 1, got {cap}")
    return as_dialect(GSPLAT._replace(max_alpha=cap))


def _draw(
    splats: Splats,
    dialect: tuple[float, ...],
    background: Tensor | None,
    depth: Depth,
    absgrad: Tensor | None,
    capacity: int | None,
) -> Rendering:
    with_depth = depth is not None or not splats.channels  # the kernels need one channel at least
    drawing = draw_packed(
        splats,
        dialect,
        with_depth=with_depth,
        background=background,
        absgrad=absgrad,
        capacity=capacity,
    )
    colors, depths = drawing.image, None
    if with_depth:
        colors, accumulated = colors.split([splats.channels, 1], -1)
        if depth == "expected":
            depths = expected_depth(accumulated, drawing.alphas)
        elif depth == "accumulated":
            depths = accumulated
    return Rendering(colors, drawing.alphas, depths, splats.means2d, splats.radii, drawing.entries)


def _images_only(
    colors: Tensor, alphas: Tensor, depths: Tensor | None, entries: Tensor
) -> Rendering:
    no_rows = *alphas.shape[:-3], 0, 2
    means2d, radii = alphas.new_empty(no_rows), alphas.new_empty(no_rows, dtype=torch.int32)
    return Rendering(colors, alphas, depths, means2d, radii, entries)


def _infer(
    inputs: Inputs,
    dialect: tuple[float, ...],
    background: Tensor | None,
    depth: Depth,
    capacity: int | None,
) -> Rendering:
    assert inputs.colors is not None
    if background is not None:
        background = as_background(background, images=inputs.viewmats.shape[:-2], channels=3)
    _pixel_center, max_alpha, *_ = dialect
    colors, alphas, depths, entries = infer(
        inputs.means, inputs.quats, inputs.scales, inputs.covars, inputs.opacities, inputs.colors,
        inputs.sh_rest, inputs.viewmats, inputs.Ks, inputs.size, inputs.numbers, inputs.choices,
        background, max_alpha, depth is not None, capacity,
    )  # fmt: skip
    if depths is not None and depth == "expected":
        depths = expected_depth(depths, alphas)
    return _images_only(colors, alphas, depths, entries)


def render(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    background: Tensor | None = None,
    sh_degree: int | None = None,
    depth: Depth = None,
    antialiased: bool | None = None,
    blur: float = BLUR,
    min_radius: float = 0.0,
    max_alpha: float = GSPLAT.max_alpha,
    absgrad: Tensor | None = None,
    capacity: int | None = None,
    inference: bool = False,
) -> Rendering:
    """Draws the Gaussians through each camera, by the rules of gsplat 1.5.3.

    The images are differentiable in every tensor of the Gaussians and of the cameras, and in the
    background. A Gaussian whose shape, place or opacity is not finite is culled.

    Args:
        background: [D], or [..., C, D]. Black by default.
        sh_degree: 0 to 4; by default, the highest that the coefficients allow.
        depth: "accumulated" blends depths like a colour, and "expected" divides that by alpha.
        antialiased: whether to dim each Gaussian by as much as the blur has spread it. By
            default, as the scene is marked.
        blur: added to the diagonal of each covariance on the screen, in square pixels.
        min_radius: culls Gaussians whose radii are both this many pixels or fewer.
        max_alpha: the cap on one Gaussian's alpha.
        absgrad: a tensor [..., C, N, 2] that requires a gradient. Its values are ignored; its
            gradient is the sum over pixels of |dL/d means2d|. Needs at most 32 channels.
        capacity: room for the tiles' lists. With it, neither pass waits for the GPU, and a CUDA
            graph can capture both. If it is less than the result's `entries`, the images are NaN,
            the Gaussians get no gradient, and `check_indices` raises.
        inference: whether only the images are wanted. They then have no gradient, and `means2d`
            and `radii` have no rows. A GPU blends three channels in half precision, which is
            faster and about 65 dB from exact; colours must then lie within 65,504 of zero.
    """
    if depth is not None:
        as_choice("depth", depth, None, "expected", "accumulated")
    is_usual = isinstance(max_alpha, float) and max_alpha == GSPLAT.max_alpha
    dialect = _USUAL_DIALECT if is_usual else _dialect_with(max_alpha)
    capacity = as_capacity(capacity)
    inputs, features = projection_inputs(
        gaussians,
        cameras,
        sh_degree=sh_degree,
        antialiased=antialiased,
        blur=blur,
        min_radius=min_radius,
    )
    if not inference:
        return _draw(projected(inputs, features), dialect, background, depth, absgrad, capacity)
    if absgrad is not None:
        raise ValueError("absgrad, inference: expected at most one of them")
    with torch.no_grad():
        if inputs.colors is not None:
            return _infer(inputs, dialect, background, depth, capacity)
        exact = _draw(projected(inputs, features), dialect, background, depth, None, capacity)
        return _images_only(exact.colors, exact.alphas, exact.depths, exact.entries)
