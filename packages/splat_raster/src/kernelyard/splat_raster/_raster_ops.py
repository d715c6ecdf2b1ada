"""The operators of binning and blending, on separate tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C
from ._lists import empty_ranges, fake_indices, run_binning
from ._plugin import guard, native, operators
from ._runtime import Kernel, as_int32, empty_like

SIZE = "SymInt width, SymInt height, int tile_size"
DIALECT = (
    "float pixel_center, float max_alpha, float min_transmittance, bool gradient_through_cap,"
    " bool logit_opacity"
)
IMAGES = "Tensor colors, Tensor alphas, Tensor transmittance, Tensor counts"
INCOMING = (
    "Tensor? grad_image, Tensor? grad_alphas, Tensor transmittance, Tensor counts,"
    " bool wants_absgrad"
)


def empty_images(like: Tensor, ranges: Tensor, size: Sequence[int], channels: int) -> list[Tensor]:
    pixels = (*ranges.shape[:-3], size[1], size[0])
    return [
        like.new_empty((*pixels, channels)),
        like.new_empty((*pixels, 1)),
        like.new_empty(pixels),
        like.new_empty(pixels, dtype=torch.int32),
    ]


def channels_of(colors: Tensor) -> int:
    if colors.dim() < 2:
        raise ValueError(f"colors: expected shape [..., N, D], got {list(colors.shape)}")
    return colors.shape[-1]


def grad_background(background: Tensor, grad_image: Tensor | None, transmittance: Tensor) -> Any:
    if grad_image is None:
        return None
    return (grad_image * transmittance[..., None]).sum((-3, -2)).sum_to_size(background.shape)


def empty_gradients(first: Tensor, *rest: Tensor | None) -> tuple[Tensor, ...]:
    """An operator cannot return None, so the gradient of None is empty."""
    return tuple(first.new_empty(0) if x is None else empty_like(x) for x in (first, *rest))


def _ranges_for(*arguments: Any) -> Tensor:
    means2d, _, _, _, _, image_ids, images, *size = arguments[:10]
    leading = tuple(means2d.shape[:-2]) if image_ids is None else (images,)
    return empty_ranges(means2d, leading, tuple(size))


def _bin_tiles(*arguments: Any) -> tuple[Tensor, Tensor]:
    means2d, radii, depths, conics, opacities, image_ids, images = arguments[:7]
    capacity, check = arguments[-2:]
    ranges = _ranges_for(*arguments)
    indices, entries, bits = run_binning(
        _C.bin_tiles,
        means2d,
        capacity,
        [means2d, conics, None, opacities],
        as_int32("radii", radii),
        depths,
        None if image_ids is None else as_int32("image_ids", image_ids),
        arguments[7:10],
        arguments[10:15],
        ranges,
        check=check and (capacity is not None or image_ids is not None),
    )
    if bits:
        overflow = f"capacity: the lists need more than {capacity} entries; {int(entries)} would do"
        raise guard.error(bits, capacity=overflow, indices=f"image_ids: expected 0 to {images - 1}")
    return ranges, indices


bin_tiles = operators.define(
    "bin_tiles(Tensor means2d, Tensor radii, Tensor depths, Tensor? conics, Tensor? opacities,"
    f" Tensor? image_ids, SymInt images, {SIZE}, {DIALECT}, SymInt? capacity, bool check)"
    " -> (Tensor, Tensor)",
    kernel=_bin_tiles,
    fake=lambda *arguments: (_ranges_for(*arguments), fake_indices(arguments[0], arguments[-2])),
)

# Both directions of rasterization start with these arguments.
_SCENE = (
    "Tensor means2d, Tensor conics, Tensor colors, Tensor opacities, Tensor? background,"
    f" Tensor ranges, Tensor indices, {SIZE}, {DIALECT}"
)
_SCENE_TENSORS, _SCENE_ARGUMENTS = 7, 15


def _run_on_lists(kernel: Kernel, arguments: Sequence[Any], *rest: object) -> None:
    *gaussians, background, ranges, indices = arguments[:_SCENE_TENSORS]
    lists = (as_int32("ranges", ranges), as_int32("indices", indices))
    scene = (gaussians, background, *lists, arguments[7:10], arguments[10:_SCENE_ARGUMENTS])
    if bits := native.run(kernel, gaussians[0], *scene, *rest, check=arguments[-1]):
        raise guard.error(
            bits,
            indices=(indices, gaussians[0].numel() // 2),
            ranges=(ranges, len(indices) + 1),
            counts="counts: a pixel's count is negative or exceeds the length of its tile's list",
        )


def _fake_rasterize(*arguments: Any) -> tuple[Tensor, ...]:
    means2d, _, colors, _, _, ranges = arguments[:6]
    return tuple(empty_images(means2d, ranges, arguments[7:9], channels_of(colors)))


def _rasterize(*arguments: Any) -> tuple[Tensor, ...]:
    images = _fake_rasterize(*arguments)
    _run_on_lists(_C.rasterize, arguments, arguments[_SCENE_ARGUMENTS], list(images))
    return images


def _setup_rasterize(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, _, transmittance, counts = output
    ctx.save_for_backward(*inputs[:_SCENE_TENSORS], transmittance, counts)
    ctx.options = inputs[_SCENE_TENSORS:_SCENE_ARGUMENTS]
    ctx.mark_non_differentiable(transmittance)
    ctx.set_materialize_grads(False)


def _rasterize_gradient(ctx: Any, grad_image: Any, grad_alphas: Any, *_: object) -> Any:
    *scene, transmittance, counts = ctx.saved_tensors
    wants_background, wants_absgrad = (ctx.needs_input_grad[i] for i in (4, _SCENE_ARGUMENTS))
    *gradients, absgrad = rasterize_backward(
        *scene, *ctx.options, grad_image, grad_alphas, transmittance, counts, wants_absgrad, False
    )
    background = grad_background(scene[4], grad_image, transmittance) if wants_background else None
    others = [None] * (_SCENE_ARGUMENTS - 5)
    return *gradients, background, *others, absgrad if wants_absgrad else None, None


rasterize = operators.define(
    f"rasterize({_SCENE}, Tensor? absgrad, bool check) -> ({IMAGES})",
    kernel=_rasterize,
    fake=_fake_rasterize,
    setup=_setup_rasterize,
    backward=_rasterize_gradient,
)


def _fake_rasterize_backward(*arguments: Any) -> tuple[Tensor, ...]:
    return empty_gradients(*arguments[:4], arguments[0] if arguments[-2] else None)


def _rasterize_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *images, counts, wants_absgrad, _ = arguments[_SCENE_ARGUMENTS:]
    *gradients, absgrad = _fake_rasterize_backward(*arguments)
    _run_on_lists(
        _C.rasterize_backward,
        arguments,
        [*images, as_int32("counts", counts)],
        gradients,
        absgrad if wants_absgrad else None,
        torch.are_deterministic_algorithms_enabled(),
    )
    return *gradients, absgrad


rasterize_backward = operators.define(
    f"_rasterize_backward({_SCENE}, {INCOMING}, bool check)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    kernel=_rasterize_backward,
    fake=_fake_rasterize_backward,
)
