"""The scales of a deep picture's samples: 8 bits, 16 bits, and linear light."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .files import FileError

MOST_HALF = 65504  # the most light that a half float holds
_WHITE = 255
_WHITE_OF_16_BITS = 2**16 - 1
_OVERSHOOT = 0.5  # how far past black or white a filter or a network may have gone

# sRGB's curve is a line up to these points, in light and as encoded, and then a power.
_LINE_END, _ENCODED_LINE_END, _SLOPE, _OFFSET, _POWER = 0.0031308, 0.040449936, 12.92, 0.055, 2.4

Samples = NDArray[Any]  # [H, W, C]: uint8, uint16, or float32 in which 1 is white


def _white_of_floats(path: Path, samples: NDArray[Any]) -> int:
    least, most = float(samples.min()), float(samples.max())
    if least >= -_OVERSHOOT and most <= 1 + _OVERSHOOT:  # NaN fails both
        return 1
    if least >= 0 and most <= _WHITE and np.array_equal(samples, samples.round()):
        return _WHITE  # 8-bit levels that were only cast
    raise FileError(path, f"expected floats in 0..1, got {least:g} to {most:g}")


def _white_of_integers(path: Path, samples: NDArray[Any], bits: int) -> int:
    whole_range = 2 ** (bits - 1 if samples.dtype.kind == "i" else bits) - 1
    if bits <= 16:
        return whole_range
    # Some programs fill wide integers, and others keep 16-bit levels in them. On the scale of the
    # former, a picture of the latter would be black throughout.
    most = int(samples.max())
    if most <= _WHITE_OF_16_BITS * (1 + _OVERSHOOT):
        return _WHITE_OF_16_BITS
    if most < whole_range // _WHITE:
        reason = f"its levels reach {most}, which is past white in 16 bits and black in {bits}"
        raise FileError(path, reason)
    return whole_range


def white_of(dtype: DTypeLike) -> int:
    """The level of white in `Samples` of this type."""
    return 1 if np.dtype(dtype).kind == "f" else 2 ** (8 * np.dtype(dtype).itemsize) - 1


def rescaled(samples: NDArray[Any], white: int, dtype: DTypeLike) -> NDArray[Any]:
    """Samples in which `white` is white, in another type. Only floats keep an overshoot."""
    levels = samples.astype(np.float32) * np.float32(white_of(dtype) / white)
    if np.dtype(dtype).kind == "f":
        return levels
    return levels.round().clip(0, white_of(dtype)).astype(dtype)


def in_type(samples: Samples, dtype: DTypeLike) -> Samples:
    return samples if samples.dtype == dtype else rescaled(samples, white_of(samples.dtype), dtype)


def from_stored(path: Path, samples: NDArray[Any], bits: int, dtype: DTypeLike) -> NDArray[Any]:
    """Scales floats or integers, which the file at `path` stores in `bits` each, to this type."""
    if samples.dtype.kind == "f":
        return rescaled(samples, _white_of_floats(path, samples), dtype)
    return rescaled(samples, _white_of_integers(path, samples, bits), dtype)


def made_straight(samples: Samples) -> Samples:
    """Divides premultiplied colours by their alpha. Those of a clear pixel stay as they are."""
    fractions = in_type(samples, np.float32).copy()
    colours, alpha = fractions[..., :-1], fractions[..., -1:]
    np.divide(colours, alpha, out=colours, where=alpha > 0)
    return in_type(fractions, samples.dtype)


def from_linear(light: NDArray[Any]) -> NDArray[Any]:
    """Applies sRGB's curve, which goes on past white, and is mirrored below black."""
    size = np.abs(light)
    curved = (1 + _OFFSET) * size ** (1 / _POWER) - _OFFSET
    encoded: NDArray[Any] = np.copysign(np.where(size <= _LINE_END, size * _SLOPE, curved), light)
    return encoded


def to_linear(encoded: NDArray[Any]) -> NDArray[Any]:
    """Undoes `from_linear`."""
    size = np.abs(encoded)
    curved = ((size + _OFFSET) / (1 + _OFFSET)) ** _POWER
    light: NDArray[Any] = np.copysign(
        np.where(size <= _ENCODED_LINE_END, size / _SLOPE, curved), encoded
    )
    return light
