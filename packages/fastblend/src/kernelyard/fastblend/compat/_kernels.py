"""The three kernels, called as CuPy's RawKernel is. The grid and the block are ignored."""

from collections.abc import Sequence, Sized
from typing import Any

from torch import Tensor

from .._functional import pairwise_patch_error, patch_error, remap
from .._runtime import TypeAndValueError, require_shape, write_into
from ._arrays import borrow, without_border

_SIZE_NAMES = ("height", "width", "channel", "patch_size", "pad_size")  # they lead every call


def _as_size(name: str, value: Any) -> int:
    try:
        return int(value)
    except (TypeError, ValueError):
        raise TypeAndValueError(f"{name}: expected an integer, got {value!r}") from None


def _unpack(arguments: Sequence[Any], *array_names: str) -> tuple[list[Tensor], int, int]:
    """Returns a kernel's arrays, its patch_size and its pad_size. The first array is an image."""
    names = (*_SIZE_NAMES, *array_names)
    if not isinstance(arguments, Sized) or len(arguments) != len(names):
        got = f"{len(arguments)} of them" if isinstance(arguments, Sized) else repr(arguments)
        raise TypeError(f"arguments: expected ({', '.join(names)}), got {got}")
    given = dict(zip(names, arguments, strict=True))
    height, width, channels, patch_size, pad_size = (_as_size(x, given[x]) for x in _SIZE_NAMES)
    arrays = [borrow(name, given[name]) for name in array_names]
    image, border = arrays[0], 2 * pad_size
    require_shape(
        array_names[0], image, *image.shape[:1], height + border, width + border, channels
    )
    return arrays, patch_size, pad_size


def remapping_kernel(grid: object, block: object, arguments: Sequence[Any]) -> None:
    """Overwrites the inside of `target_style`, where FastBlend's adds to it."""
    arrays, patch_size, pad_size = _unpack(arguments, "source_style", "nnf", "target_style")
    source, nnf, target = arrays
    result = remap(source, nnf, patch_size=patch_size, pad_size=pad_size)
    require_shape("target_style", target, *result.shape)
    write_into(("target_style", without_border(target, pad_size), without_border(result, pad_size)))


def patch_error_kernel(grid: object, block: object, arguments: Sequence[Any]) -> None:
    """Writes `patch_error` into `error`."""
    arrays, patch_size, pad_size = _unpack(arguments, "source", "nnf", "target", "error")
    source, nnf, target, error = arrays
    result = patch_error(source, nnf, target, patch_size=patch_size, pad_size=pad_size)
    write_into(("error", error, result))


def pairwise_patch_error_kernel(grid: object, block: object, arguments: Sequence[Any]) -> None:
    """Writes `pairwise_patch_error` into `error`."""
    arrays, patch_size, pad_size = _unpack(
        arguments, "source_a", "nnf_a", "source_b", "nnf_b", "error"
    )
    source_a, nnf_a, source_b, nnf_b, error = arrays
    result = pairwise_patch_error(
        source_a, nnf_a, source_b, nnf_b, patch_size=patch_size, pad_size=pad_size
    )
    write_into(("error", error, result))
