"""The operators of blending, on any lists and a separate tensor for each field of the Gaussians."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._plugin import guard, operators
from .._runtime import as_int32, empty_like
from .images import (
    IMAGES_SCHEMA,
    INCOMING_SCHEMA,
    Images,
    background_gradient,
    channels_of,
    empty_images,
)
from .options import Size

# Those of means2d, conics, colors and opacities; and absgrad.
_Gradients = tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]


class Inputs(NamedTuple):
    """The arguments with which both operators start. options.py describes the last two."""

    means2d: Tensor
    conics: Tensor
    colors: Tensor
    opacities: Tensor
    background: Tensor | None
    ranges: Tensor
    indices: Tensor
    size: Size
    dialect: Sequence[float]


_INPUTS_SCHEMA = (
    "Tensor means2d, Tensor conics, Tensor colors, Tensor opacities, Tensor? background,"
    " Tensor ranges, Tensor indices, SymInt[] size, float[] dialect"
)
# Positions among the forward operator's arguments.
_BACKGROUND = Inputs._fields.index("background")
_ABSGRAD = len(Inputs._fields)


def _narrow_lists(ranges: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return as_int32("ranges", ranges), as_int32("indices", indices)


def _list_error(bits: int, means2d: Tensor, ranges: Tensor, indices: Tensor) -> IndexError:
    return guard.error(
        bits,
        indices=(indices, means2d.numel() // 2),
        ranges=(ranges, len(indices) + 1),
        counts="counts: a pixel's count is negative or exceeds the length of its tile's list",
    )


def _empty_images(
    means2d: Tensor, colors: Tensor, ranges: Tensor, size: Size, **_: object
) -> Images:
    return empty_images(means2d, ranges.shape[:-3], size, channels_of(colors))


def _rasterize(
    means2d: Tensor, conics: Tensor, colors: Tensor, opacities: Tensor, background: Tensor | None,
    ranges: Tensor, indices: Tensor, size: Size, dialect: Sequence[float],
    absgrad: Tensor | None, check: bool,
) -> Images:  # fmt: skip
    images = _empty_images(means2d, colors, ranges, size)
    splats, lists = (means2d, conics, colors, opacities), _narrow_lists(ranges, indices)
    if bits := _C.rasterize(splats, background, lists, size, dialect, absgrad, images, check):
        raise _list_error(bits, means2d, ranges, indices)
    return images


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Images) -> None:
    *tensors, size, dialect, _absgrad, _check = inputs
    _image, _alphas, transmittance, counts = output
    ctx.save_for_backward(*tensors, transmittance, counts)
    ctx.options = size, dialect
    ctx.mark_non_differentiable(transmittance)
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, grad_image: Tensor | None, grad_alphas: Tensor | None, *_: object
) -> tuple[Tensor | None, ...]:
    means2d, conics, colors, opacities, background, ranges, indices, transmittance, counts = (
        ctx.saved_tensors
    )
    size, dialect = ctx.options
    wanted, check = ctx.needs_input_grad, False  # the forward pass has checked these lists
    *grad_splats, absgrad = rasterize_backward(
        means2d, conics, colors, opacities, background, ranges, indices, size, dialect,
        grad_image, grad_alphas, transmittance, counts, wanted[_ABSGRAD], check,
    )  # fmt: skip
    grad_background = None
    if wanted[_BACKGROUND]:
        grad_background = background_gradient(background, grad_image, transmittance)
    return *grad_splats, grad_background, None, None, None, None, absgrad, None


rasterize = operators.define(
    f"rasterize({_INPUTS_SCHEMA}, Tensor? absgrad, bool check) -> ({IMAGES_SCHEMA})",
    kernel=_rasterize,
    fake=_empty_images,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradients(
    means2d: Tensor, conics: Tensor, colors: Tensor, opacities: Tensor, wants_absgrad: bool,
    **_: object,
) -> _Gradients:  # fmt: skip
    absgrad = empty_like(means2d) if wants_absgrad else None
    return (
        empty_like(means2d),
        empty_like(conics),
        empty_like(colors),
        empty_like(opacities),
        absgrad,
    )


def _rasterize_backward(
    means2d: Tensor, conics: Tensor, colors: Tensor, opacities: Tensor, background: Tensor | None,
    ranges: Tensor, indices: Tensor, size: Size, dialect: Sequence[float],
    grad_image: Tensor | None, grad_alphas: Tensor | None, transmittance: Tensor, counts: Tensor,
    wants_absgrad: bool, check: bool,
) -> _Gradients:  # fmt: skip
    grads = _empty_gradients(means2d, conics, colors, opacities, wants_absgrad)
    *grad_splats, absgrad = grads
    bits = _C.rasterize_backward(
        (means2d, conics, colors, opacities), background, _narrow_lists(ranges, indices), size,
        dialect, (grad_image, grad_alphas, transmittance, as_int32("counts", counts)),
        grad_splats, absgrad, torch.are_deterministic_algorithms_enabled(), check,
    )  # fmt: skip
    if bits:
        raise _list_error(bits, means2d, ranges, indices)
    return grads


rasterize_backward = operators.define(
    f"_rasterize_backward({_INPUTS_SCHEMA}, {INCOMING_SCHEMA}, bool check)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor?)",
    kernel=_rasterize_backward,
    fake=_empty_gradients,
)
