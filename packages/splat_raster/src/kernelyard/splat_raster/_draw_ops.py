"""The operator that bins and blends the packed rows of projection, in one call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C
from ._lists import empty_ranges, fake_indices, run_binning
from ._plugin import native, operators
from ._raster_ops import (
    DIALECT,
    IMAGES,
    INCOMING,
    SIZE,
    channels_of,
    empty_gradients,
    empty_images,
    grad_background,
)

# Without `colors`, it draws `channels` packed floats from `first_channel` on.
_SCENE = (
    "Tensor means2d, Tensor splats, Tensor? colors, Tensor? background, int first_channel,"
    f" int channels, {SIZE}, {DIALECT}"
)
_TENSORS, _ARGUMENTS = 4, 14


def _scene(arguments: Sequence[Any]) -> tuple[object, ...]:
    size, dialect = arguments[6:9], arguments[9:_ARGUMENTS]
    return list(arguments[:3]), arguments[4:6], arguments[3], size, dialect


def _empty_results(*arguments: Any) -> tuple[list[Tensor], Tensor]:
    means2d, _, colors, _, _, channels = arguments[:6]
    ranges = empty_ranges(means2d, means2d.shape[:-2], arguments[6:9])
    channels = channels if colors is None else channels_of(colors)
    return empty_images(means2d, ranges, arguments[6:8], channels), ranges


def _fake_draw(*arguments: Any) -> tuple[Tensor, ...]:
    images, ranges = _empty_results(*arguments)
    entries = ranges.new_empty((), dtype=torch.int64)
    return *images, ranges, fake_indices(ranges, arguments[-1]), entries


def _draw(*arguments: Any) -> tuple[Tensor, ...]:
    absgrad, radii, inria, capacity = arguments[_ARGUMENTS:]
    images, ranges = _empty_results(*arguments)
    indices, entries, _ = run_binning(
        _C.draw, arguments[0], capacity, *_scene(arguments), absgrad, radii, inria, images, ranges
    )
    return *images, ranges, indices, entries


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS], *output[2:6])
    ctx.options = inputs[_TENSORS:_ARGUMENTS]
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, grad_image: Tensor | None, grad_alphas: Tensor | None, *_: object) -> Any:
    *scene, transmittance, counts, ranges, indices = ctx.saved_tensors
    needed = ctx.needs_input_grad
    images = (grad_image, grad_alphas, transmittance, counts)
    means2d, splats, colors, absgrad = _draw_backward(
        *scene, *ctx.options, ranges, indices, *images, needed[_ARGUMENTS]
    )
    return (
        means2d,
        splats,
        colors if needed[2] else None,
        grad_background(scene[3], grad_image, transmittance) if needed[3] else None,
        *[None] * (_ARGUMENTS - _TENSORS),
        absgrad if needed[_ARGUMENTS] else None,
        *[None] * 3,
    )


draw = operators.define(
    f"_draw({_SCENE}, Tensor? absgrad, Tensor radii, bool inria, SymInt? capacity)"
    f" -> ({IMAGES}, Tensor ranges, Tensor indices, Tensor entries)",
    kernel=_draw,
    fake=_fake_draw,
    setup=_setup,
    backward=_gradient,
)


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    return empty_gradients(*arguments[:3], arguments[0] if arguments[-1] else None)


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    ranges, indices, *images, wants_absgrad = arguments[_ARGUMENTS:]
    means2d, splats, colors, absgrad = _fake_backward(*arguments)
    native.run(
        _C.draw_backward,
        means2d,
        *_scene(arguments),
        ranges,
        indices,
        images,
        [means2d, splats, None if arguments[2] is None else colors],
        absgrad if wants_absgrad else None,
        torch.are_deterministic_algorithms_enabled(),
    )
    return means2d, splats, colors, absgrad


_draw_backward = operators.define(
    f"_draw_backward({_SCENE}, Tensor ranges, Tensor indices, {INCOMING})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=_run_backward,
    fake=_fake_backward,
)
