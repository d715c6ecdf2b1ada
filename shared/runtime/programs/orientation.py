"""How stored pixels are turned and mirrored to stand upright, in pictures and in videos."""

from typing import Any, NamedTuple

import numpy as np

from .levels import Samples

# By the value of EXIF's tag. Values from 5 on transpose first.
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}


class Orientation(NamedTuple):
    """A viewer transposes the stored pixels first, and then flips them."""

    is_transposed: bool = False
    flipped_axes: tuple[int, ...] = ()

    @classmethod
    def of_exif(cls, tag: int) -> "Orientation":
        """A value that EXIF does not define turns nothing."""
        return cls(tag >= 5, _FLIPPED_AXES[tag]) if tag in _FLIPPED_AXES else cls()

    @classmethod
    def of_frame(cls, frame: Any) -> "Orientation":
        """The nearest to the display matrix of a frame that PyAV has decoded."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        x_to_x, x_to_y, _, y_to_x, y_to_y, *_ = np.frombuffer(matrix, np.int32).tolist()
        is_transposed = abs(x_to_y) > abs(x_to_x)
        directions = (x_to_y, y_to_x) if is_transposed else (y_to_y, x_to_x)
        return cls(is_transposed, tuple(axis for axis in (0, 1) if directions[axis] < 0))

    def upright_size(self, stored: tuple[int, int]) -> tuple[int, int]:
        return stored[::-1] if self.is_transposed else stored

    def as_upright(self, stored: Samples) -> Samples:
        return np.flip(stored.swapaxes(0, 1) if self.is_transposed else stored, self.flipped_axes)

    def as_stored(self, upright: Samples) -> Samples:
        flipped = np.flip(upright, self.flipped_axes)
        return flipped.swapaxes(0, 1) if self.is_transposed else flipped
