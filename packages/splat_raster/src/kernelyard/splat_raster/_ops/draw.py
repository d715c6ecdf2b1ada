"""The operators that bin and blend the packed rows of projection, in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like
from .images import (
    IMAGES_SCHEMA,
    INCOMING_SCHEMA,
    Images,
    background_gradient,
    channels_of,
    empty_images,
)
from .lists import OUT_OF_MEMORY, IndexAllocator, empty_ranges, fake_indices
from .options import Size

# The four images; the lists' ranges and indices; and how many entries the lists need.
_Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
# Those of means2d, splats and colors; and absgrad.
_Gradients = tuple[Tensor, Tensor, Tensor | None, Tensor | None]


class Inputs(NamedTuple):
    """The arguments with which both operators start. options.py describes the last two."""

    means2d: Tensor
    splats: Tensor
    colors: Tensor | None
    channels: Sequence[int]
    """Without `colors`, the floats of a packed row that are drawn: the first, and how many."""
    background: Tensor | None
    size: Size
    dialect: Sequence[float]


# Positions among the forward operator's arguments.
_BACKGROUND = Inputs._fields.index("background")
_ABSGRAD = len(Inputs._fields)

_INPUTS_SCHEMA = (
    "Tensor means2d, Tensor splats, Tensor? colors, int[] channels, Tensor? background,"
    " SymInt[] size, float[] dialect"
)


def _empty_images(
    means2d: Tensor, colors: Tensor | None, channels: Sequence[int], size: Size
) -> Images:
    _first, packed_channels = channels
    count = packed_channels if colors is None else channels_of(colors)
    return empty_images(means2d, means2d.shape[:-2], size, count)


def _fake_draw(
    means2d: Tensor, colors: Tensor | None, channels: Sequence[int], size: Size,
    capacity: int | None, **_: object,
) -> _Results:  # fmt: skip
    images = _empty_images(means2d, colors, channels, size)
    ranges = empty_ranges(means2d, means2d.shape[:-2], size)
    entries = ranges.new_empty((), dtype=torch.int64)
    return *images, ranges, fake_indices(ranges, capacity), entries


def _draw(
    means2d: Tensor, splats: Tensor, colors: Tensor | None, channels: Sequence[int],
    background: Tensor | None, size: Size, dialect: Sequence[float],
    absgrad: Tensor | None, radii: Tensor, inria: bool, capacity: int | None,
) -> _Results:  # fmt: skip
    ranges = empty_ranges(means2d, means2d.shape[:-2], size)
    allocator, entries = IndexAllocator(ranges), ranges.new_empty((), dtype=torch.int64)
    allocated: list[Images] = []

    def allocate_images() -> Images:
        allocated.append(_empty_images(means2d, colors, channels, size))
        return allocated[0]

    try:
        _C.draw(
            (means2d, splats, colors), channels, background, size, dialect, absgrad, radii, inria,
            capacity, (ranges, allocator, entries), allocate_images,
        )  # fmt: skip
    except OUT_OF_MEMORY as error:
        allocator.blame_long_lists(error, capacity)
        raise
    return *allocated[0], ranges, allocator.indices, entries


def _setup(ctx: Any, inputs: tuple[Any, ...], output: _Results) -> None:
    means2d, splats, colors, channels, background, size, dialect, *_ = inputs
    _image, _alphas, transmittance, counts, ranges, indices, _entries = output
    ctx.save_for_backward(
        means2d, splats, colors, background, transmittance, counts, ranges, indices
    )
    ctx.options = channels, size, dialect
    ctx.mark_non_differentiable(transmittance)
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, grad_image: Tensor | None, grad_alphas: Tensor | None, *_: object
) -> tuple[Tensor | None, ...]:
    means2d, splats, colors, background, transmittance, counts, ranges, indices = ctx.saved_tensors
    channels, size, dialect = ctx.options
    wanted = ctx.needs_input_grad
    grad_means2d, grad_splats, grad_colors, absgrad = draw_backward(
        means2d, splats, colors, channels, background, size, dialect, ranges, indices,
        grad_image, grad_alphas, transmittance, counts, wanted[_ABSGRAD],
    )  # fmt: skip
    grad_background = None
    if wanted[_BACKGROUND]:
        grad_background = background_gradient(background, grad_image, transmittance)
    return (
        grad_means2d, grad_splats, grad_colors, None, grad_background, None, None,
        absgrad, None, None, None,
    )  # fmt: skip


draw = operators.define(
    f"_draw({_INPUTS_SCHEMA}, Tensor? absgrad, Tensor radii, bool inria, SymInt? capacity)"
    f" -> ({IMAGES_SCHEMA}, Tensor ranges, Tensor indices, Tensor entries)",
    kernel=_draw,
    fake=_fake_draw,
    setup=_setup,
    backward=_differentiate,
    dynamic_size=True,
)


def _empty_gradients(
    means2d: Tensor, splats: Tensor, colors: Tensor | None, wants_absgrad: bool, **_: object
) -> _Gradients:
    return (
        empty_like(means2d),
        empty_like(splats),
        None if colors is None else empty_like(colors),
        empty_like(means2d) if wants_absgrad else None,
    )


def _draw_backward(
    means2d: Tensor, splats: Tensor, colors: Tensor | None, channels: Sequence[int],
    background: Tensor | None, size: Size, dialect: Sequence[float],
    ranges: Tensor, indices: Tensor, grad_image: Tensor | None, grad_alphas: Tensor | None,
    transmittance: Tensor, counts: Tensor, wants_absgrad: bool,
) -> _Gradients:  # fmt: skip
    grads = _empty_gradients(means2d, splats, colors, wants_absgrad)
    grad_means2d, grad_splats, grad_colors, absgrad = grads
    _C.draw_backward(
        (means2d, splats, colors), channels, background, (ranges, indices), size, dialect,
        (grad_image, grad_alphas, transmittance, counts),
        (grad_means2d, grad_splats, grad_colors), absgrad,
        torch.are_deterministic_algorithms_enabled(),
    )  # fmt: skip
    return grads


draw_backward = operators.define(
    f"_draw_backward({_INPUTS_SCHEMA}, Tensor ranges, Tensor indices, {INCOMING_SCHEMA})"
    " -> (Tensor, Tensor, Tensor?, Tensor?)",
    kernel=_draw_backward,
    fake=_empty_gradients,
)
