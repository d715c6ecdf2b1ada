"""Bringing the samples of a deep picture to 8 bits."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .files import FileError

_WHITE = 255
_WHITE_OF_16_BITS = 2**16 - 1
_OVERSHOOT = 0.5  # how far past black or white a filter or a network may have gone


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


def in_8_bits(path: Path, samples: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Scales floats or integers, which the file at `path` stores in `bits` each, to 0..255."""
    if samples.dtype.kind == "f":
        white = _white_of_floats(path, samples)
    else:
        white = _white_of_integers(path, samples, bits)
    levels = samples.astype(np.float32) * np.float32(_WHITE / white)
    rounded: NDArray[np.uint8] = levels.round().clip(0, _WHITE).astype(np.uint8)
    return rounded
