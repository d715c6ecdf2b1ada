"""A PLY of points to start from, as nerfstudio and laser scanners write them."""

import warnings
from pathlib import Path

import numpy as np
from torch import Tensor

from .._formats.ply import read_tables
from .._runtime import blaming


def read_points(file: Path) -> tuple[Tensor | None, Tensor | None]:
    """The points of a PLY in float64, and their colours in 0..1 if it has any."""
    if not file.is_file():
        warnings.warn(f"{file} is missing, so training starts from random points", stacklevel=2)
        return None, None
    with file.open("rb") as stream, blaming(file.name):
        if not (table := read_tables(stream, ["vertex"]).get("vertex")):
            raise ValueError("it has no 'vertex' element")
        channels = ["red", "green", "blue"] if "red" in table.names else []
        points, colors = table.columns(["x", "y", "z"], channels, dtype=np.float64)
    if not colors.numel():
        return points, None
    colors = colors.float()
    return points, colors / 255 if colors.max() > 1 else colors
