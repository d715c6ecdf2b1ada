"""Arrays of torch, NumPy or CuPy as tensors, and back."""

import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .._frames import as_tensor

Array = Any


def borrow(name: str, array: Array) -> Tensor:
    """A tensor that shares the array's memory, so that writing to it changes the array.

    A NumPy array that is read-only or has a negative stride cannot be shared, and is copied.
    """
    is_cupy = not isinstance(array, Tensor) and hasattr(array, "__cuda_array_interface__")
    is_writeable_numpy = getattr(getattr(array, "flags", None), "writeable", False)
    if is_cupy or (is_writeable_numpy and min(array.strides, default=0) >= 0):
        return torch.from_dlpack(array)  # type: ignore[attr-defined, unused-ignore]
    return as_tensor(name, array)


def same_kind_as(array: Array, result: Tensor) -> Array:
    """Returns `result` as an array of the library that `array` comes from."""
    if isinstance(array, Tensor):
        return result
    if type(array).__module__.startswith("cupy"):
        return sys.modules["cupy"].from_dlpack(result)
    return result.cpu().numpy()


def as_arrays(frames: Iterable[Tensor]) -> list[Array]:
    return [frame.cpu().numpy() for frame in frames]


def without_border(images: Array, pad_size: int) -> Array:
    """A view of the inside of padded images [B, H, W, C]."""
    inside = slice(pad_size, -pad_size if pad_size else None)
    return images[:, inside, inside]
