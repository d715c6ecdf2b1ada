"""The operators of binning and blending, on separate tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import guard, native, operators
from .._runtime import Kernel, as_int32, empty_like
from .images import IMAGES, INCOMING, channels_of, empty_images, grad_background
from .lists import empty_ranges, fake_indices, run_binning


def _ranges_for(*arguments: Any) -> Tensor:
    means2d, _, _, _, _, image_ids, images, size = arguments[:8]
    return empty_ranges(means2d, means2d.shape[:-2] if image_ids is None else [images], size)


def _bin_tiles(*arguments: Any) -> tuple[Tensor, Tensor]:
    means2d, radii, depths, conics, opacities, image_ids, images = arguments[:7]
    size, dialect, capacity, check = arguments[7:]
    ranges = _ranges_for(*arguments)
    ids = None if image_ids is None else as_int32("image_ids", image_ids)
    indices, entries, bits = run_binning(
        _C.bin_tiles,
        means2d,
        capacity,
        (means2d, conics, None, opacities),
        *(as_int32("radii", radii), depths, ids, size, dialect, ranges),
        check=check and (capacity is not None or ids is not None),  # else nothing can be amiss
    )
    if bits:
        overflow = f"capacity: the lists need more than {capacity} entries; {int(entries)} would do"
        raise guard.error(bits, capacity=overflow, indices=f"image_ids: expected 0 to {images - 1}")
    return ranges, indices


bin_tiles = operators.define(
    "bin_tiles(Tensor means2d, Tensor radii, Tensor depths, Tensor? conics, Tensor? opacities,"
    " Tensor? image_ids, SymInt images, SymInt[] size, float[] dialect, SymInt? capacity,"
    " bool check) -> (Tensor, Tensor)",
    kernel=_bin_tiles,
    fake=lambda *arguments: (_ranges_for(*arguments), fake_indices(arguments[0], arguments[-2])),
)

# Both directions of rasterization start with these arguments.
_SCENE = (
    "Tensor means2d, Tensor conics, Tensor colors, Tensor opacities, Tensor? background,"
    " Tensor ranges, Tensor indices, SymInt[] size, float[] dialect"
)
_BACKGROUND, _TENSORS, _ARGUMENTS = 4, 7, 9


def _run_on_lists(kernel: Kernel, arguments: Sequence[Any], *rest: object) -> None:
    *gaussians, background, ranges, indices, size, dialect = arguments[:_ARGUMENTS]
    lists = as_int32("ranges", ranges), as_int32("indices", indices)
    scene = (gaussians, background, *lists, size, dialect)
    if bits := native.run(kernel, gaussians[0], *scene, *rest, check=arguments[-1]):
        raise guard.error(
            bits,
            indices=(indices, gaussians[0].numel() // 2),
            ranges=(ranges, len(indices) + 1),
            counts="counts: a pixel's count is negative or exceeds the length of its tile's list",
        )


def _empty_images(*arguments: Any) -> tuple[Tensor, ...]:
    means2d, _, colors, _, _, ranges, _, size = arguments[:8]
    return empty_images(means2d, ranges.shape[:-3], size, channels_of(colors))


def _rasterize(*arguments: Any) -> tuple[Tensor, ...]:
    images = _empty_images(*arguments)
    _run_on_lists(_C.rasterize, arguments, arguments[_ARGUMENTS], images)
    return images


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, _, transmittance, counts = output
    ctx.save_for_backward(*inputs[:_TENSORS], transmittance, counts)
    ctx.options = inputs[_TENSORS:_ARGUMENTS]
    ctx.mark_non_differentiable(transmittance)
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, grad_image: Tensor | None, grad_alphas: Tensor | None, *_: object) -> Any:
    *scene, transmittance, counts = ctx.saved_tensors
    needed, behind = ctx.needs_input_grad, None
    images = grad_image, grad_alphas, transmittance, counts
    *grads, absgrad = rasterize_backward(*scene, *ctx.options, *images, needed[_ARGUMENTS], False)
    if needed[_BACKGROUND]:
        behind = grad_background(scene[_BACKGROUND], grad_image, transmittance)
    return *grads, behind, None, None, None, None, absgrad, None


rasterize = operators.define(
    f"rasterize({_SCENE}, Tensor? absgrad, bool check) -> ({IMAGES})",
    kernel=_rasterize,
    fake=_empty_images,
    setup=_setup,
    backward=_gradient,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    """Those of the four tensors of Gaussians, then absgrad if it is wanted."""
    return *map(empty_like, arguments[:4]), empty_like(arguments[0]) if arguments[-2] else None


def _rasterize_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    *images, counts, _, _ = arguments[_ARGUMENTS:]
    images.append(as_int32("counts", counts))
    grads, repeatable = _empty_gradients(*arguments), torch.are_deterministic_algorithms_enabled()
    _run_on_lists(_C.rasterize_backward, arguments, images, grads[:4], grads[4], repeatable)
    return grads


rasterize_backward = operators.define(
    f"_rasterize_backward({_SCENE}, {INCOMING}, bool check)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor?)",
    kernel=_rasterize_backward,
    fake=_empty_gradients,
)
