"""The operators in `torch.ops.kernelyard_splat_raster`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C
from ._runtime import (
    MAX_ROWS,
    IndexGuard,
    Kernel,
    Native,
    Operators,
    alert_nondeterministic,
    as_int32,
    empty_like,
    require_not_capturing,
)
from ._types import tile_grid

_native = Native(_C)
_operators = Operators("kernelyard_splat_raster")
_guard = IndexGuard(_native, "indices", "ranges", "counts", "capacity")
backend = _native.backend
check_indices = _guard.check_indices


def _empty_lists(means2d: Tensor, width: int, height: int, capacity: int) -> tuple[Tensor, Tensor]:
    ranges = means2d.new_empty(*means2d.shape[:-2], *tile_grid(width, height), 2, dtype=torch.int32)
    return ranges, ranges.new_empty(capacity)


def _fake_lists(
    means2d: Tensor, radii: Tensor, depths: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    width, height, capacity, _ = options
    if capacity is None:
        capacity = torch.library.get_ctx().new_dynamic_size()
    return _empty_lists(means2d, width, height, capacity)


def _count_entries(means2d: Tensor, *boxes: object) -> int:
    require_not_capturing("capacity", means2d)
    total = means2d.new_empty(1, dtype=torch.int64)
    _native.run(_C.count_entries, means2d, means2d, *boxes, total)
    return int(total.item())


def _bin_tiles(
    means2d: Tensor, radii: Tensor, depths: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    width, height, capacity, check = options
    boxes = (means2d, as_int32("radii", radii), depths, (width, height))
    if capacity is None:
        capacity, check = _count_entries(*boxes), False  # an exact size cannot overflow
        if capacity > MAX_ROWS:
            raise ValueError(f"radii: the lists need {capacity} entries; the limit is {MAX_ROWS}")
    lists = _empty_lists(means2d, width, height, capacity)
    if bits := _native.run(_C.bin_tiles, means2d, *boxes, *lists, check=check):
        raise _guard.error(bits, capacity=f"capacity: the lists need more than {capacity} entries")
    return lists


bin_tiles = _operators.define(
    "bin_tiles(Tensor means2d, Tensor radii, Tensor depths, SymInt width, SymInt height,"
    " SymInt? capacity, bool check) -> (Tensor, Tensor)",
    kernel=_bin_tiles,
    fake=_fake_lists,
)

# Both directions of rasterization start with these arguments: seven tensors, a size and a Dialect.
_SCENE = (
    "Tensor means2d, Tensor conics, Tensor colors, Tensor opacities, Tensor? background,"
    " Tensor ranges, Tensor indices, SymInt width, SymInt height, float pixel_center,"
    " float max_alpha, float min_transmittance, bool gradient_through_cap, bool logit_opacity"
)
_SCENE_TENSORS, _SCENE_ARGUMENTS = 7, 14


def _run(kernel: Kernel, arguments: Sequence[Any], *tensors: Tensor | None) -> None:
    *floats, ranges, indices = arguments[:_SCENE_TENSORS]
    width, height, *dialect = arguments[_SCENE_TENSORS:_SCENE_ARGUMENTS]
    lists = (as_int32("ranges", ranges), as_int32("indices", indices))
    scene = (*floats, *lists, (width, height), dialect)
    if bits := _native.run(kernel, floats[0], *scene, *tensors, check=arguments[-1]):
        raise _guard.error(
            bits,
            indices=(indices, floats[0].numel() // 2),
            ranges=(ranges, len(indices) + 1),
            counts="counts: a pixel's count is negative or exceeds the length of its tile's list",
        )


def _empty_images(*arguments: Any) -> tuple[Tensor, ...]:
    means2d, _, colors, _, _, ranges, _, width, height, *_ = arguments
    if colors.dim() < 2:
        raise ValueError(f"colors: expected shape [..., N, D], got {list(colors.shape)}")
    size = (*ranges.shape[:-3], height, width)
    return (
        means2d.new_empty(*size, colors.shape[-1]),
        means2d.new_empty(*size, 1),
        means2d.new_empty(*size),
        means2d.new_empty(*size, dtype=torch.int32),
    )


def _rasterize(*arguments: Any) -> tuple[Tensor, ...]:
    images = _empty_images(*arguments)
    _run(_C.rasterize, arguments, arguments[_SCENE_ARGUMENTS], *images)
    return images


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, _, transmittance, counts = output
    ctx.save_for_backward(*inputs[:_SCENE_TENSORS], transmittance, counts)
    ctx.options = inputs[_SCENE_TENSORS:_SCENE_ARGUMENTS]
    ctx.mark_non_differentiable(transmittance)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_image: Tensor | None, grad_alphas: Tensor | None, *_: object) -> Any:
    *scene, transmittance, counts = ctx.saved_tensors
    wants_background, wants_absgrad = (ctx.needs_input_grad[i] for i in (4, _SCENE_ARGUMENTS))
    *gradients, absgrad = rasterize_backward(
        *scene, *ctx.options, transmittance, counts, grad_image, grad_alphas, wants_absgrad, False
    )
    grad_background = None
    if wants_background and grad_image is not None:
        grad_background = (grad_image * transmittance[..., None]).sum((-3, -2))
        grad_background = grad_background.sum_to_size(scene[4].shape)
    others = [None] * (_SCENE_ARGUMENTS - 5)
    return *gradients, grad_background, *others, absgrad if wants_absgrad else None, None


rasterize = _operators.define(
    f"rasterize({_SCENE}, Tensor? absgrad, bool check)"
    " -> (Tensor colors, Tensor alphas, Tensor transmittance, Tensor counts)",
    kernel=_rasterize,
    fake=_empty_images,
    setup=_setup,
    backward=_backward,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Those of the four tensors of Gaussians, then absgrad, which is empty unless wanted."""
    means2d, wants_absgrad = arguments[0], arguments[-2]
    absgrad = empty_like(means2d) if wants_absgrad else means2d.new_empty(0)
    return *map(empty_like, arguments[:4]), absgrad


def _rasterize_backward(*arguments: Any) -> tuple[Tensor, ...]:
    transmittance, counts, grad_image, grad_alphas, wants_absgrad, _ = arguments[_SCENE_ARGUMENTS:]
    alert_nondeterministic("the gradient of rasterize", transmittance)
    *gradients, absgrad = _empty_gradients(*arguments)
    images = (transmittance, as_int32("counts", counts), grad_image, grad_alphas)
    _run(_C.rasterize_backward, arguments, *images, *gradients, absgrad if wants_absgrad else None)
    return *gradients, absgrad


rasterize_backward = _operators.define(
    f"_rasterize_backward({_SCENE}, Tensor transmittance, Tensor counts, Tensor? grad_image,"
    " Tensor? grad_alphas, bool wants_absgrad, bool check)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    kernel=_rasterize_backward,
    fake=_empty_gradients,
)
