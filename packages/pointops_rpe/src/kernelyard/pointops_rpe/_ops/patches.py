"""The operators of patch attention. `curve` and `bounds` are those of a Patches."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like

HEAD_SIZES = 16, 32
MAX_TABLE_ROWS = 3 * (2 * 48 + 1)  # for kMaxReach in csrc/patches.h
MAX_PATCH_SIZE = 2**16

_INPUTS_SCHEMA = (
    "Tensor qkv, Tensor? table, Tensor curve, Tensor bounds, SymInt patch_size, float scale"
)


def cut_patches(ends: list[int], patch_size: int, device: torch.device) -> tuple[Tensor, int]:
    """The bounds of the clouds' patches, and the longest one's keys. The host works them out."""
    sizes = [end - begin for begin, end in pairwise([0, *ends])]
    count = sum(-(-size // patch_size) for size in sizes)
    bounds = torch.empty(count, 3, dtype=torch.int32, device="cpu")
    _C.cut_patches(bounds, ends, patch_size)
    return bounds.to(device, non_blocking=True), min(patch_size, max([1, *sizes]))


def _empty_results(qkv: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    """The output, and for each head and place the logarithm of the softmax's divisor."""
    points, _parts, heads, size = qkv.shape
    return qkv.new_empty(points, heads, size), qkv.new_empty(heads, points, dtype=torch.float32)


def _attend(
    qkv: Tensor, table: Tensor | None, curve: Tensor, bounds: Tensor, patch_size: int, scale: float
) -> tuple[Tensor, Tensor]:
    out, normalizer = _empty_results(qkv)
    _C.attend_patches(qkv, table, curve, bounds, patch_size, scale, out, normalizer)
    return out, normalizer


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    qkv, table, *ctx.constants = inputs  # patches never change, so autograd need not watch them
    ctx.save_for_backward(qkv, table, *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, _grad_normalizer: object) -> tuple[Any, ...]:
    if grad_out is None:
        return (None,) * 6
    qkv, table, out, normalizer = ctx.saved_tensors
    of_table = ctx.needs_input_grad[1]
    curve, bounds, patch_size, scale = ctx.constants
    grads = attend_patches_backward(
        qkv, table, curve, bounds, patch_size, scale, out, normalizer, grad_out, of_table
    )
    return *grads, None, None, None, None


attend_patches = operators.define(
    f"_attend_patches({_INPUTS_SCHEMA}) -> (Tensor out, Tensor normalizer)",
    kernel=_attend,
    fake=_empty_results,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradients(
    qkv: Tensor, table: Tensor | None, of_table: bool, **_: object
) -> tuple[Tensor, Tensor | None]:
    return empty_like(qkv), empty_like(table) if of_table and table is not None else None


def _attend_backward(
    qkv: Tensor, table: Tensor | None, curve: Tensor, bounds: Tensor, patch_size: int, scale: float,
    out: Tensor, normalizer: Tensor, grad_out: Tensor, of_table: bool,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    grads = _empty_gradients(qkv, table, of_table)
    _C.attend_patches_backward(
        qkv, table, curve, bounds, patch_size, scale, out, normalizer, grad_out, *grads
    )
    return grads


attend_patches_backward = operators.define(
    f"_attend_patches_backward({_INPUTS_SCHEMA}, Tensor out, Tensor normalizer, Tensor grad_out,"
    " bool of_table) -> (Tensor, Tensor?)",
    kernel=_attend_backward,
    fake=_empty_gradients,
)
