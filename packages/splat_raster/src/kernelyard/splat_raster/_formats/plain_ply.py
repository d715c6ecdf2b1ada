"""The PLY that trainers write: a float for each value."""

import math
from typing import BinaryIO

import torch
from torch import Tensor

from .ply import Layout, Table, write_header, write_rows
from .stored import LEAST_LOG_SCALE, Stored

_BLOCK_ROWS = 2**14  # written at a time, so that the whole scene is never copied


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{i}" for i in range(count)]


def rest_names(table: Table) -> list[str]:
    """The table's properties of harmonics above degree 0, in the order [coefficient, channel].

    The file numbers them the other way: all of red's, then green's, then blue's.
    """
    count = sum(name.startswith("f_rest_") for name in table.names)
    degree = math.isqrt(count // 3 + 1) - 1
    per_channel = (degree + 1) ** 2 - 1
    if count != 3 * per_channel:
        raise ValueError(f"expected 0, 9, 24, 45, 72 or more f_rest properties, got {count}")
    return [
        f"f_rest_{channel * per_channel + k}" for k in range(per_channel) for channel in range(3)
    ]


def rest_columns(sh: Tensor) -> Tensor:
    """The harmonics above degree 0, as columns in the file's order."""
    return sh[:, 1:].mT.flatten(1)


def read(vertices: Table) -> Stored:
    if not any(name.startswith(("rot_", "scale_")) for name in vertices.names):
        raise ValueError(
            "a plain point cloud or mesh, not Gaussians: it has no rot_0, rot_1 or scales"
        )
    flat = "scale_2" not in vertices.names  # as 2D Gaussian splatting writes them
    means, quats, scales, opacities, sh = vertices.columns(
        ["x", "y", "z"],
        numbered("rot", 4),
        numbered("scale", 2 if flat else 3),
        ["opacity"],
        numbered("f_dc", 3) + rest_names(vertices),
    )
    if flat:
        scales = torch.nn.functional.pad(scales, (0, 1), value=LEAST_LOG_SCALE)
    return Stored(means, quats, scales, opacities[:, 0], sh.unflatten(1, (-1, 3)))


def write(file: BinaryIO, scene: Stored) -> None:
    """Writes Inria's order of properties, with its zero normals: some viewers read by position."""
    names = ["x", "y", "z", "nx", "ny", "nz", *numbered("f_dc", 3)]
    names += [*numbered("f_rest", 3 * scene.sh.shape[1] - 3), "opacity"]
    names += numbered("scale", 3) + numbered("rot", 4)
    write_header(file, {"vertex": Layout(len(scene.means), "float", names)})
    for first in range(0, len(scene.means), _BLOCK_ROWS):
        means, quats, scales, opacities, sh = scene.rows(slice(first, first + _BLOCK_ROWS))
        parts = [means, torch.zeros_like(means), sh[:, 0], rest_columns(sh), opacities[:, None]]
        write_rows(file, torch.cat([*parts, scales, quats], 1), "<f4")
