"""Gaussians in a PLY file, as trainers write them and as PlayCanvas compresses them."""

import math
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from torch import Tensor

from ._ply import Table, read_tables
from ._scene import Gaussians

_DC = 0.28209479177387814  # the first harmonic
_CHUNK = 256
_LEAST_OPACITY = 1e-6  # quantised opacities of 0 and 1 occur, and have no finite logit


def _properties(table: Table) -> tuple[str, ...]:
    return table.dtype.names or ()


def _columns(table: Table, names: Sequence[str], dtype: type = np.float32) -> Tensor:
    if missing := [name for name in names if name not in _properties(table)]:
        raise ValueError(f"not a file of Gaussians: it has no {', '.join(missing)}")
    if not len(table) or not names:
        return torch.from_numpy(np.empty((len(table), len(names)), dtype))
    columns: Table = structured_to_unstructured(table[list(names)], dtype)
    return torch.from_numpy(np.array(columns, order="C"))


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{i}" for i in range(count)]


def _rest_names(table: Table) -> list[str]:
    """In the order [coefficient, channel]; the file numbers them channel by channel."""
    count = sum(name.startswith("f_rest_") for name in _properties(table))
    if count not in (0, 9, 24, 45, 72):
        raise ValueError(f"expected 0, 9, 24, 45 or 72 f_rest properties, got {count}")
    return [f"f_rest_{c * count // 3 + k}" for k in range(count // 3) for c in range(3)]


def _plain(vertices: Table) -> Gaussians:
    return Gaussians(
        _columns(vertices, "xyz"),
        _columns(vertices, _numbered("rot", 4)),
        _columns(vertices, _numbered("scale", 3)),
        _columns(vertices, ["opacity"])[:, 0],
        sh=_columns(vertices, _numbered("f_dc", 3) + _rest_names(vertices)).unflatten(1, (-1, 3)),
    )


def _fractions(words: Tensor, *bits: int) -> Tensor:
    """The words' low fields, highest first, each from 0 to 1."""
    shifts = torch.tensor([sum(bits[i + 1 :]) for i in range(len(bits))])
    masks = torch.tensor([2**n - 1 for n in bits])
    return (words[:, None] >> shifts & masks) / masks


def _compressed(chunks: Table, vertices: Table, rest: Table | None) -> Gaussians:
    count = len(vertices)
    if len(chunks) < math.ceil(count / _CHUNK):
        raise ValueError(
            f"{count} vertices need a chunk for each {_CHUNK}, got {len(chunks)} chunks"
        )
    if rest is not None and _properties(rest) and len(rest) != count:
        raise ValueError(f"expected an 'sh' row for each of {count} vertices, got {len(rest)}")
    names = [f"packed_{part}" for part in ("position", "rotation", "scale", "color")]
    position, rotation, scale, color = _columns(vertices, names, np.int64).T

    def within(fractions: Tensor, *axes: str) -> Tensor:
        low, high = (_columns(chunks, [f"{end}_{axis}" for axis in axes]) for end in ("min", "max"))
        owners = torch.arange(count) // _CHUNK
        return torch.lerp(low[owners], high[owners], fractions)

    rgb, opacities = _fractions(color, 8, 8, 8, 8).split([3, 1], 1)
    if "min_r" in _properties(chunks):
        rgb = within(rgb, *"rgb")
    sh = (rgb - 0.5) / _DC
    if rest is not None and _properties(rest):
        sh = torch.cat([sh, _columns(rest, _rest_names(rest)) * (8 / 255) - 4], 1)

    # The largest component is left out, and the top two bits say which it was.
    small = (_fractions(rotation, 10, 10, 10) - 0.5) * math.sqrt(2)
    omitted = torch.arange(4) == (rotation >> 30 & 3)[:, None]
    quats = small.new_empty(count, 4)
    quats[omitted], quats[~omitted] = (
        (1 - small.square().sum(1)).clamp(min=0).sqrt(),
        small.flatten(),
    )
    return Gaussians(
        within(_fractions(position, 11, 10, 11), *"xyz"),
        quats,
        within(_fractions(scale, 11, 10, 11), "scale_x", "scale_y", "scale_z"),
        opacities[:, 0].logit(_LEAST_OPACITY),
        sh=sh.unflatten(1, (-1, 3)),
    )


def read(file: BinaryIO) -> Gaussians:
    tables = read_tables(file, ("chunk", "vertex", "sh"))
    if "vertex" not in tables:
        raise ValueError("not a file of Gaussians: it has no 'vertex' element")
    if "chunk" in tables:
        gaussians = _compressed(tables["chunk"], tables["vertex"], tables.get("sh"))
    else:
        gaussians = _plain(tables["vertex"])
    return gaussians._replace(log_scales=True, logit_opacity=True)
