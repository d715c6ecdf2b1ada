"""Normalises what users pass to the public functions."""

from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

from ._runtime import TypeAndValueError, as_float, as_int, as_number, not_among
from ._types import TILE

SSIM_WINDOW = 11  # pixels a side; the loss takes no smaller image
_MAX_SIDE = 2**20


@overload
def as_float32(name: str, tensor: Tensor) -> Tensor: ...
@overload
def as_float32(name: str, tensor: Tensor | None) -> Tensor | None: ...
def as_float32(name: str, tensor: Tensor | None) -> Tensor | None:
    """Every floating-point type is computed in float32."""
    if tensor is None or (isinstance(tensor, Tensor) and tensor.dtype is torch.float32):
        return tensor
    tensor = as_float(name, tensor)
    return tensor.float() if tensor.dtype is torch.float64 else tensor


def image_size(width: int, height: int, tile: int = TILE) -> tuple[int, int, int]:
    """The operators' `size`."""
    return as_int("width", width, 0, _MAX_SIDE), as_int("height", height, 0, _MAX_SIDE), tile


def as_capacity(capacity: int | None) -> int | None:
    return None if capacity is None else as_int("capacity", capacity)


def as_choice(name: str, value: object, *choices: str | None) -> int:
    """The position of the value among the choices."""
    try:
        return choices.index(value)
    except ValueError:
        raise not_among(name, value, choices) from None


def as_colour(background: Sequence[float]) -> tuple[float, float, float]:
    fault = "background: expected three numbers from 0 to 1"
    if isinstance(background, str) or not isinstance(background, (Sequence, Tensor)):
        raise TypeAndValueError(f"{fault}, got {background!r}")
    parts = [float(as_number("background", part)) for part in background]
    if len(parts) != 3 or not all(0 <= part <= 1 for part in parts):
        raise ValueError(f"{fault}, got {background!r}")
    return parts[0], parts[1], parts[2]
