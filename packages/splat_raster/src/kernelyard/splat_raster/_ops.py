"""The operators in `torch.ops.kernelyard_splat_raster`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C
from ._runtime import (
    MAX_ROWS,
    IndexGuard,
    Native,
    Operators,
    alert_nondeterministic,
    as_int32,
    require_not_capturing,
    require_rank,
)
from ._types import tile_grid

_native = Native(_C)
_operators = Operators("kernelyard_splat_raster")
_guard = IndexGuard(_native, "indices", "ranges", "counts", "capacity")
backend = _native.backend
check_indices = _guard.check_indices


def _empty_lists(means2d: Tensor, width: int, height: int, capacity: int) -> tuple[Tensor, Tensor]:
    require_rank("means2d", means2d, "images", "N", "2")
    ranges = means2d.new_empty((means2d.shape[0], *tile_grid(width, height), 2), dtype=torch.int32)
    return ranges, ranges.new_empty(capacity)


def _fake_lists(
    means2d: Tensor, radii: Tensor, depths: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    width, height, capacity, _ = options
    if capacity is None:
        capacity = torch.library.get_ctx().new_dynamic_size()
    return _empty_lists(means2d, width, height, capacity)


def _count_entries(device: torch.device, *boxes: object) -> int:
    require_not_capturing("capacity", device)
    total = torch.empty(1, dtype=torch.int64, device=device)
    _native.run(_C.count_entries, device, *boxes, total)
    return int(total.item())


def _bin_tiles(
    means2d: Tensor, radii: Tensor, depths: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    width, height, capacity, check = options
    device = means2d.device
    boxes = (means2d, as_int32("radii", radii), depths, (width, height))
    if capacity is None:
        capacity, check = _count_entries(device, *boxes), False  # an exact size cannot overflow
        if capacity > MAX_ROWS:
            raise ValueError(f"radii: the lists need {capacity} entries; the limit is {MAX_ROWS}")
    flag = _guard.flag(device, check)
    lists = _empty_lists(means2d, width, height, capacity)
    _native.run(_C.bin_tiles, device, *boxes, flag, *lists)
    _guard.read(flag, capacity=f"capacity: the lists need more than {capacity} entries")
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


def _run(kernel: Callable[..., None], arguments: Sequence[Any], *tensors: Tensor | None) -> None:
    *floats, ranges, indices = arguments[:_SCENE_TENSORS]
    width, height, *dialect = arguments[_SCENE_TENSORS:_SCENE_ARGUMENTS]
    means2d = floats[0]
    flag = _guard.flag(means2d.device, arguments[-1])
    lists = (as_int32("ranges", ranges), as_int32("indices", indices))
    _native.run(kernel, means2d.device, *floats, *lists, (width, height), dialect, flag, *tensors)
    _guard.read(
        flag,
        indices=(indices, means2d.shape[0]),
        ranges=(ranges, indices.shape[0] + 1),
        counts="counts: a pixel's count is negative or exceeds the length of its tile's list",
    )


def _empty_images(*arguments: Any) -> tuple[Tensor, ...]:
    _, _, colors, _, _, ranges, _, width, height, *_ = arguments
    require_rank("colors", colors, "N", "D")
    require_rank("ranges", ranges, "images", "rows", "columns", "2")
    size = (ranges.shape[0], height, width)
    return (
        colors.new_empty((*size, colors.shape[1])),
        colors.new_empty((*size, 1)),
        colors.new_empty((*size, 1)),
        colors.new_empty((*size, 1), dtype=torch.int32),
    )


def _rasterize(*arguments: Any) -> tuple[Tensor, ...]:
    images = _empty_images(*arguments)
    _run(_C.rasterize, arguments, *images)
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
        grad_background = (grad_image * transmittance).sum((1, 2))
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
    absgrad = means2d.new_empty(means2d.shape if wants_absgrad else 0)
    return *(x.new_empty(x.shape) for x in arguments[:4]), absgrad


def _rasterize_backward(*arguments: Any) -> tuple[Tensor, ...]:
    transmittance, counts, grad_image, grad_alphas, wants_absgrad, _ = arguments[_SCENE_ARGUMENTS:]
    alert_nondeterministic("the gradient of rasterize", transmittance.device)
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
