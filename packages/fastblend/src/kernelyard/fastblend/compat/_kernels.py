"""The three kernels, called as CuPy's RawKernel is. The grid and the block are ignored."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._functional import pairwise_patch_error, patch_error, remap
from .._runtime import require_shape, write_into
from ._arrays import borrowed


def _unpacked(arguments: Sequence[Any], *names: str) -> tuple[list[Tensor], dict[str, Any]]:
    if len(arguments) != 5 + len(names):
        wanted = ", ".join(("height", "width", "channel", "patch_size", "pad_size", *names))
        raise TypeError(f"arguments: expected ({wanted}), got {len(arguments)} of them")
    height, width, channels, patch, pad = map(int, arguments[:5])
    arrays = [borrowed(*named) for named in zip(names, arguments[5:], strict=True)]
    require_shape(
        names[0], arrays[0], *arrays[0].shape[:1], height + 2 * pad, width + 2 * pad, channels
    )
    return arrays, {"patch_size": patch, "pad_size": pad}


def remapping_kernel(grid: object, block: object, arguments: Sequence[Any]) -> None:
    """It overwrites the image, where FastBlend's adds to it, and leaves the border alone."""
    (source, nnf, target), sizes = _unpacked(arguments, "source_style", "nnf", "target_style")
    result, pad = remap(source, nnf, **sizes), sizes["pad_size"]
    require_shape("target_style", target, *result.shape)
    inner = slice(None), slice(pad, -pad or None), slice(pad, -pad or None)
    write_into(("target_style", target[inner], result[inner]))


def patch_error_kernel(grid: object, block: object, arguments: Sequence[Any]) -> None:
    (source, nnf, target, error), sizes = _unpacked(arguments, "source", "nnf", "target", "error")
    write_into(("error", error, patch_error(source, nnf, target, **sizes)))


def pairwise_patch_error_kernel(grid: object, block: object, arguments: Sequence[Any]) -> None:
    (*inputs, error), sizes = _unpacked(
        arguments, "source_a", "nnf_a", "source_b", "nnf_b", "error"
    )
    write_into(("error", error, pairwise_patch_error(*inputs, **sizes)))
