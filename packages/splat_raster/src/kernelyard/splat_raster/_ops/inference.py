"""The operator that takes Gaussians of three channels to images, with no gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._types import GSPLAT, tile_grid
from .draw import draw
from .options import PACKED_COLOR, Size, as_dialect
from .projection import project

# The limits of the kernels in half precision, as in csrc/inference.h.
_TILE = 32
_MAX_TILES = 12000
_MIN_BLUR = 0.1

_BLUR = 2  # its position in `numbers`
_RGB = 3

# The colours, the alphas, any accumulated depths, and how many entries the lists need.
_Results = tuple[Tensor, Tensor, Tensor | None, Tensor]


def _empty_results(viewmats: Tensor, size: Size, with_depth: bool, **_: object) -> _Results:
    pixels = *viewmats.shape[:-2], size[1], size[0]
    return (
        viewmats.new_empty(*pixels, _RGB),
        viewmats.new_empty(*pixels, 1),
        viewmats.new_empty(*pixels, 1) if with_depth else None,
        viewmats.new_empty((), dtype=torch.int64),
    )


def _suits_half_precision(means: Tensor, viewmats: Tensor, size: Size, blur: float) -> bool:
    rows, columns = tile_grid(size[0], size[1], _TILE)
    is_empty = not (means.numel() and viewmats.numel())
    return means.is_cuda and not is_empty and 0 < rows * columns <= _MAX_TILES and blur >= _MIN_BLUR


def _infer(
    means: Tensor, quats: Tensor | None, scales: Tensor | None, covars: Tensor | None,
    opacities: Tensor | None, colors: Tensor, sh_rest: Tensor | None,
    viewmats: Tensor, Ks: Tensor, size: Size, numbers: Sequence[float], choices: Sequence[int],
    background: Tensor | None, max_alpha: float, with_depth: bool, capacity: int | None,
) -> _Results:  # fmt: skip
    gaussians = means, quats, scales, covars, opacities, colors, sh_rest
    if _suits_half_precision(means, viewmats, size, numbers[_BLUR]):
        allocated: list[_Results] = []

        def allocate() -> _Results:
            allocated.append(_empty_results(viewmats, size, with_depth))
            return allocated[0]

        _C.infer(
            gaussians, viewmats, Ks, size[0], size[1], numbers, choices, background, max_alpha,
            capacity, allocate,
        )  # fmt: skip
        return allocated[0]

    means2d, splats, radii = project(*gaussians, viewmats, Ks, None, None, size, numbers, choices)
    if with_depth and background is not None:
        background = torch.nn.functional.pad(background, (0, 1))
    image, alphas, *_, entries = draw(
        means2d, splats, None, (PACKED_COLOR, _RGB + with_depth), background, size,
        as_dialect(GSPLAT._replace(max_alpha=max_alpha)), None, radii, False, capacity,
    )  # fmt: skip
    if not with_depth:
        return image, alphas, None, entries
    rgb, depths = (
        part.clone(memory_format=torch.contiguous_format) for part in image.split(_RGB, -1)
    )
    return rgb, alphas, depths, entries


infer = operators.define(
    "_infer(Tensor means, Tensor? quats, Tensor? scales, Tensor? covars, Tensor? opacities,"
    " Tensor colors, Tensor? sh_rest, Tensor viewmats, Tensor Ks, SymInt[] size, float[] numbers,"
    " int[] choices, Tensor? background, float max_alpha, bool with_depth, SymInt? capacity)"
    " -> (Tensor colors, Tensor alphas, Tensor? depths, Tensor entries)",
    kernel=_infer,
    fake=_empty_results,
    waits=True,  # unless it has a capacity, which a tag cannot say
)
