"""The PLY that trainers write: a float for each value."""

import math
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from .._scene import as_origin
from .levels import white_of
from .marks import Marks, as_comments
from .ply import Layout, Table, write_header, write_rows
from .precision import origin_for
from .stored import LEAST_LOG_SCALE, Stored, as_dc

NORMALS = ["nx", "ny", "nz"]  # trainers write zeros there
_POSITION = ["x", "y", "z"]
_COLOUR = ["red", "green", "blue"]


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


def _colours(vertices: Table) -> Tensor:
    """[N, 3], with white at 1."""
    (rgb,) = vertices.columns(_COLOUR)
    return rgb / white_of(rgb, are_whole=vertices.type_of("red").kind != "f")


def _with_double_positions(scene: Stored, vertices: Table) -> Stored:
    """Moves the origin to a georeferenced scene, whose detail float32 would round away."""
    (means,) = vertices.columns(_POSITION, dtype=np.float64)
    shift = origin_for(means, scene.scales)
    origin = as_origin((shift + shift.new_tensor(scene.marks.origin)).tolist())
    return scene._replace(means=(means - shift).float(), marks=scene.marks._replace(origin=origin))


def read(vertices: Table, marks: Marks) -> Stored:
    if not any(name.startswith(("rot_", "scale_")) for name in vertices.names):
        raise ValueError(
            "a plain point cloud or mesh, not Gaussians: it has no rot_0, rot_1 or scales"
        )
    flat = "scale_2" not in vertices.names  # as 2D Gaussian splatting writes them
    has_plain_colours = "f_dc_0" not in vertices.names and "red" in vertices.names
    means, quats, scales, opacities, sh = vertices.columns(
        _POSITION,
        numbered("rot", 4),
        numbered("scale", 2 if flat else 3),
        ["opacity"],
        (_COLOUR if has_plain_colours else numbered("f_dc", 3)) + rest_names(vertices),
    )
    if flat:
        scales = torch.nn.functional.pad(scales, (0, 1), value=LEAST_LOG_SCALE)
    if has_plain_colours:
        sh[:, :3] = as_dc(_colours(vertices))[:, 0]
    scene = Stored(means, quats, scales, opacities[:, 0], sh.unflatten(1, (-1, 3)), marks)
    has_doubles = vertices.type_of("x").itemsize == 8
    return _with_double_positions(scene, vertices) if has_doubles else scene


def write(file: BinaryIO, scene: Stored) -> None:
    """Writes Inria's order of properties, with its zero normals: some viewers read by position."""
    names = [*_POSITION, *NORMALS, *numbered("f_dc", 3)]
    names += [*numbered("f_rest", 3 * scene.sh.shape[1] - 3), "opacity"]
    names += numbered("scale", 3) + numbered("rot", 4)
    elements = {"vertex": Layout(len(scene.means), "float", names)}
    write_header(file, elements, as_comments(scene.marks))
    for block in scene.blocks():
        means, quats, scales, opacities, sh = block.tensors()
        parts = [means, torch.zeros_like(means), sh[:, 0], rest_columns(sh), opacities[:, None]]
        write_rows(file, torch.cat([*parts, scales, quats], 1), "<f4")
