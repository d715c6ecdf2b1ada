"""PlayCanvas's compressed PLY: four words a Gaussian, within the ranges of its chunk."""

import math
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from . import stored
from .plain_ply import numbered, rest_columns, rest_names
from .ply import Table, write_header, write_rows
from .stored import Stored

_CHUNK = 256
_WORDS = [f"packed_{part}" for part in ("position", "rotation", "scale", "color")]
_AXES = [[*"xyz"], ["scale_x", "scale_y", "scale_z"], [*"rgb"]]
_VECTOR, _COLOUR, _TURN = (11, 10, 11), (8, 8, 8, 8), (10, 10, 10)


def _tops(bits: tuple[int, ...]) -> Tensor:
    return torch.tensor([2**n - 1 for n in bits])


def _fractions(words: Tensor, bits: tuple[int, ...]) -> Tensor:
    return stored.unpacked(words, *bits) / _tops(bits)


def _words(fractions: Tensor, bits: tuple[int, ...]) -> Tensor:
    return stored.packed((fractions.clamp(0, 1) * _tops(bits)).round(), *bits)


def _ends(axes: list[str]) -> list[list[str]]:
    return [[f"{end}_{axis}" for axis in axes] for end in ("min", "max")]


def read(chunks: Table, vertices: Table, rest: Table | None) -> Stored:
    count = vertices.rows
    if chunks.rows < math.ceil(count / _CHUNK):
        raise ValueError(
            f"{count} vertices need a chunk for each {_CHUNK}, got {chunks.rows} chunks"
        )
    if rest is not None and rest.names and rest.rows != count:
        raise ValueError(f"expected an 'sh' row for each of {count} vertices, got {rest.rows}")
    position, rotation, scale, color = vertices.columns(_WORDS, dtype=np.int64)[0].T

    def within(fractions: Tensor, axes: list[str]) -> Tensor:
        (low, high), owners = chunks.columns(*_ends(axes)), torch.arange(count) // _CHUNK
        return torch.lerp(low[owners], high[owners], fractions)

    rgb, opacities = _fractions(color, _COLOUR).split([3, 1], 1)
    sh = stored.as_dc(within(rgb, _AXES[2]) if "min_r" in chunks.names else rgb)
    if rest is not None and rest.names:
        (levels,) = rest.columns(rest_names(rest))
        sh = torch.cat([sh, levels.mul_(8 / 255).sub_(4).unflatten(1, (-1, 3))], 1)
    return Stored(
        within(_fractions(position, _VECTOR), _AXES[0]),
        stored.with_largest(rotation >> 30 & 3, (_fractions(rotation, _TURN) - 0.5) * math.sqrt(2)),
        within(_fractions(scale, _VECTOR), _AXES[1]),
        stored.as_logits(opacities[:, 0]),
        sh,
    )


def _neighbourly_order(means: Tensor) -> Tensor:
    """Morton's, so that a chunk is small. On ranks, since far floaters would leave few bits."""
    cells = (means.argsort(dim=0, stable=True).argsort(dim=0) << 20) // max(1, len(means))
    codes = torch.zeros_like(cells)
    for bit in range(20):
        codes |= (cells >> bit & 1) << 3 * bit
    return stored.packed(codes, 1, 1, 1).argsort(stable=True)


def write(file: BinaryIO, scene: Stored) -> None:
    scene = scene.for_quantising(3)
    scene = scene.rows(_neighbourly_order(scene.means))
    count, chunks = len(scene.means), math.ceil(len(scene.means) / _CHUNK)
    members = torch.arange(chunks * _CHUNK).clamp(max=count - 1).view(chunks, _CHUNK)
    owners, ranges, fractions = torch.arange(count) // _CHUNK, [], []
    for values in (scene.means, scene.scales, stored.as_rgb(scene.sh)):
        low, high = values[members].aminmax(dim=1)
        ranges += [low, high]
        fractions.append(((values - low[owners]) / (high - low)[owners]).nan_to_num(0))
    largest, smallest = stored.three_smallest(scene.quats)
    words = [
        _words(fractions[0], _VECTOR),
        largest << 30 | _words(smallest / math.sqrt(2) + 0.5, _TURN),
        _words(fractions[1], _VECTOR),
        _words(torch.cat([fractions[2], scene.opacities.sigmoid()[:, None]], 1), _COLOUR),
    ]
    rest = stored.as_bytes((rest_columns(scene.sh) + 4) * (255 / 8))
    names = [name for axes in _AXES for end in _ends(axes) for name in end]
    elements = {"chunk": (chunks, "float", names), "vertex": (count, "uint", _WORDS)}
    if rest.shape[1]:
        elements["sh"] = count, "uchar", numbered("f_rest", rest.shape[1])
    write_header(file, elements)
    write_rows(file, torch.cat(ranges, 1), "<f4")
    write_rows(file, torch.stack(words, 1), "<u4")
    write_rows(file, rest, "u1")
