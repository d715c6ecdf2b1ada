"""The operator that bins and blends the packed rows of projection, in one call."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import native, operators
from .._runtime import empty_like
from .images import IMAGES, INCOMING, channels_of, empty_images, grad_background
from .lists import empty_ranges, fake_indices, run_binning

# Without `colors`, it draws the packed floats that `channels` names: from which, and how many.
_SCENE = (
    "Tensor means2d, Tensor splats, Tensor? colors, int[] channels, Tensor? background,"
    " SymInt[] size, float[] dialect"
)
_BACKGROUND, _ABSGRAD = 4, 7


def _empty_images(*arguments: Any) -> tuple[Tensor, ...]:
    means2d, _, colors, (_, channels), _, size = arguments[:6]
    channels = channels if colors is None else channels_of(colors)
    return empty_images(means2d, means2d.shape[:-2], size, channels)


def _empty_ranges(means2d: Tensor, *arguments: Any) -> Tensor:
    return empty_ranges(means2d, means2d.shape[:-2], arguments[4])


def _fake_draw(*arguments: Any) -> tuple[Tensor, ...]:
    ranges = _empty_ranges(*arguments)
    entries = ranges.new_empty((), dtype=torch.int64)
    return *_empty_images(*arguments), ranges, fake_indices(ranges, arguments[-1]), entries


def _draw(*arguments: Any) -> tuple[Tensor, ...]:
    ranges = _empty_ranges(*arguments)
    images: list[Tensor] = []

    def allocate() -> list[Tensor]:
        images.extend(_empty_images(*arguments))
        return images

    indices, entries, _ = run_binning(
        _C.draw, ranges, arguments[-1], arguments[:3], *arguments[3:-1], allocate, ranges
    )
    return *images, ranges, indices, entries


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    means2d, splats, colors, channels, background, size, dialect = inputs[:_ABSGRAD]
    ctx.save_for_backward(means2d, splats, colors, background, *output[2:6])
    ctx.options = channels, size, dialect
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, grad_image: Tensor | None, grad_alphas: Tensor | None, *_: object) -> Any:
    means2d, splats, colors, background, transmittance, counts, ranges, indices = ctx.saved_tensors
    (channels, size, dialect), needed = ctx.options, ctx.needs_input_grad
    means2d, splats, colors, absgrad = draw_backward(
        *(means2d, splats, colors, channels, background, size, dialect, ranges, indices),
        *(grad_image, grad_alphas, transmittance, counts, needed[_ABSGRAD]),
    )
    behind = grad_background(background, grad_image, transmittance) if needed[_BACKGROUND] else None
    return means2d, splats, colors, None, behind, None, None, absgrad, None, None, None


draw = operators.define(
    f"_draw({_SCENE}, Tensor? absgrad, Tensor radii, bool inria, SymInt? capacity)"
    f" -> ({IMAGES}, Tensor ranges, Tensor indices, Tensor entries)",
    kernel=_draw,
    fake=_fake_draw,
    setup=_setup,
    backward=_gradient,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    means2d, splats, colors = arguments[:3]
    return (
        empty_like(means2d),
        empty_like(splats),
        None if colors is None else empty_like(colors),
        empty_like(means2d) if arguments[-1] else None,
    )


def _run_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    grads, repeatable = _empty_gradients(*arguments), torch.are_deterministic_algorithms_enabled()
    scene = arguments[:3], *arguments[3:9]
    native.run(
        _C.draw_backward, arguments[0], *scene, arguments[9:-1], grads[:3], grads[3], repeatable
    )
    return grads


draw_backward = operators.define(
    f"_draw_backward({_SCENE}, Tensor ranges, Tensor indices, {INCOMING})"
    " -> (Tensor, Tensor, Tensor?, Tensor?)",
    kernel=_run_backward,
    fake=_empty_gradients,
)
