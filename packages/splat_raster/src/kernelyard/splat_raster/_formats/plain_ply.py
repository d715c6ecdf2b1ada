"""The PLY that trainers write: a float for each value."""

import math
from typing import BinaryIO

import torch
from torch import Tensor

from .ply import Table, write_header, write_rows
from .stored import LEAST_LOG_SCALE, Stored

_BLOCK_ROWS = 2**14


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{i}" for i in range(count)]


def rest_names(table: Table) -> list[str]:
    """In the order [coefficient, channel]; the file numbers them channel by channel."""
    count = sum(name.startswith("f_rest_") for name in table.names)
    if count != 3 * (math.isqrt(count // 3 + 1) ** 2 - 1):
        raise ValueError(f"expected 0, 9, 24, 45, 72 or more f_rest properties, got {count}")
    return [f"f_rest_{c * count // 3 + k}" for k in range(count // 3) for c in range(3)]


def rest_columns(sh: Tensor) -> Tensor:
    return sh[:, 1:].mT.flatten(1)


def read(vertices: Table) -> Stored:
    if not any(name.startswith(("rot_", "scale_")) for name in vertices.names):
        raise ValueError(
            "a plain point cloud or mesh, not Gaussians: it has no rot_0, rot_1 or scales"
        )
    flat = "scale_2" not in vertices.names  # as 2D Gaussian splatting writes them
    means, quats, scales, opacities, sh = vertices.columns(
        "xyz",
        numbered("rot", 4),
        numbered("scale", 3 - flat),
        ["opacity"],
        numbered("f_dc", 3) + rest_names(vertices),
    )
    scales = torch.nn.functional.pad(scales, (0, 1), value=LEAST_LOG_SCALE) if flat else scales
    return Stored(means, quats, scales, opacities[:, 0], sh.unflatten(1, (-1, 3)))


def write(file: BinaryIO, scene: Stored) -> None:
    """In Inria's order, normals included: some viewers read by position."""
    names = [*"xyz", "nx", "ny", "nz", *numbered("f_dc", 3)]
    names += [*numbered("f_rest", 3 * scene.sh.shape[1] - 3), "opacity"]
    names += numbered("scale", 3) + numbered("rot", 4)
    write_header(file, {"vertex": (len(scene.means), "float", names)})
    for first in range(0, len(scene.means), _BLOCK_ROWS):
        means, quats, scales, opacities, sh = scene.rows(slice(first, first + _BLOCK_ROWS))
        parts = [means, torch.zeros_like(means), sh[:, 0], rest_columns(sh), opacities[:, None]]
        write_rows(file, torch.cat([*parts, scales, quats], 1), "<f4")
