"""PlayCanvas's compressed PLY: four 32-bit words a Gaussian, in chunks of 256.

A chunk holds the least and the greatest position, log scale and colour of its Gaussians. A word
holds fractions of those ranges, in bit fields. Further harmonics are bytes, in their own element.
"""

import math
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from . import packing, stored
from .marks import Marks, as_comments
from .plain_ply import numbered, rest_columns, rest_names
from .ply import Layout, Table, write_header, write_rows
from .precision import note_coarse_positions
from .stored import Stored

_CHUNK = 256  # it divides the rows of a block
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_POSITION_AXES = ("x", "y", "z")
_SCALE_AXES = ("scale_x", "scale_y", "scale_z")
_COLOUR_AXES = ("r", "g", "b")

_VECTOR_BITS = (11, 10, 11)
_RGBA_BITS = (8, 8, 8, 8)
_ROTATION_BITS = (10, 10, 10)  # the three smallest components; the top two bits name the largest
_LARGEST_SHIFT = sum(_ROTATION_BITS)
_HARMONIC_LIMIT = 4  # a byte spans from minus this to plus this


def _field_maxima(bits: tuple[int, ...]) -> Tensor:
    return torch.tensor([2**width - 1 for width in bits], dtype=torch.float32, device="cpu")


def _as_fractions(words: Tensor, bits: tuple[int, ...]) -> Tensor:
    return packing.unpacked(words, *bits) / _field_maxima(bits)


def _as_words(fractions: Tensor, bits: tuple[int, ...]) -> Tensor:
    return packing.packed((fractions.clamp(0, 1) * _field_maxima(bits)).round(), *bits)


def _range_names(axes: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """A chunk's properties for the low ends of these axes' ranges, and for the high ends."""
    return [f"min_{axis}" for axis in axes], [f"max_{axis}" for axis in axes]


def read(chunks: Table, vertices: Table, rest: Table | None, marks: Marks) -> Stored:
    """Decodes the elements "chunk", "vertex" and, if the file has one, "sh"."""
    count = vertices.rows
    if chunks.rows < math.ceil(count / _CHUNK):
        raise ValueError(
            f"{count} vertices need a chunk for each {_CHUNK}, got {chunks.rows} chunks"
        )
    if rest is not None and rest.names and rest.rows != count:
        raise ValueError(f"expected an 'sh' row for each of {count} vertices, got {rest.rows}")
    (words,) = vertices.columns(_WORDS, dtype=np.int64)
    levels = words.new_empty(count, 0)
    if rest is not None and rest.names:
        (levels,) = rest.columns(rest_names(rest), dtype=np.uint8)
    ranged: list[tuple[str, ...]] = [_POSITION_AXES, _SCALE_AXES]
    if "min_r" in chunks.names:  # older files have no ranges of colours
        ranged.append(_COLOUR_AXES)
    ranges = {axes: chunks.columns(*_range_names(axes)) for axes in ranged}

    def decode(rows: slice) -> Stored:
        position, rotation, scale, color = words[rows].T
        chunk_of = torch.arange(rows.start, rows.stop, device="cpu") // _CHUNK

        def within_range(fractions: Tensor, axes: tuple[str, ...]) -> Tensor:
            low, high = ranges[axes]
            return torch.lerp(low[chunk_of], high[chunk_of], fractions)

        rgb, opacities = _as_fractions(color, _RGBA_BITS).split([3, 1], 1)
        if _COLOUR_AXES in ranges:
            rgb = within_range(rgb, _COLOUR_AXES)
        sh_rest = levels[rows].float() * (2 * _HARMONIC_LIMIT / 255) - _HARMONIC_LIMIT
        smallest = (_as_fractions(rotation, _ROTATION_BITS) - 0.5) * math.sqrt(2)
        return Stored(
            means=within_range(_as_fractions(position, _VECTOR_BITS), _POSITION_AXES),
            quats=packing.with_largest((rotation >> _LARGEST_SHIFT) & 3, smallest),
            scales=within_range(_as_fractions(scale, _VECTOR_BITS), _SCALE_AXES),
            opacities=stored.as_logits(opacities[:, 0]),
            sh=torch.cat([stored.as_dc(rgb)[:, 0], sh_rest], 1).unflatten(1, (-1, 3)),
        )

    return Stored.empty(count, math.isqrt(levels.shape[1] // 3), marks).filled_by(decode)


def _in_chunks(values: Tensor) -> tuple[Tensor, Tensor]:
    """For values [N, 3]: each chunk's low and high ends [chunks, 6], and the values' fractions."""
    count, chunks = len(values), math.ceil(len(values) / _CHUNK)
    members = torch.arange(chunks * _CHUNK, device="cpu").clamp(max=count - 1).view(chunks, _CHUNK)
    low, high = values[members].aminmax(dim=1)
    chunk_of = torch.arange(count, device="cpu") // _CHUNK
    fractions = (values - low[chunk_of]) / (high - low)[chunk_of]
    return torch.cat([low, high], 1), fractions.nan_to_num(0)


def _encode(scene: Stored) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of the elements "chunk", "vertex" and "sh"."""
    position_ranges, positions = _in_chunks(scene.means)
    scale_ranges, scales = _in_chunks(scene.scales)
    colour_ranges, rgb = _in_chunks(stored.as_rgb(scene.sh))
    largest, smallest = packing.three_smallest(scene.quats)
    words = [
        _as_words(positions, _VECTOR_BITS),
        (largest << _LARGEST_SHIFT) | _as_words(smallest / math.sqrt(2) + 0.5, _ROTATION_BITS),
        _as_words(scales, _VECTOR_BITS),
        _as_words(torch.cat([rgb, scene.opacities.sigmoid()[:, None]], 1), _RGBA_BITS),
    ]
    ranges = torch.cat([position_ranges, scale_ranges, colour_ranges], 1)
    levels = (rest_columns(scene.sh) + _HARMONIC_LIMIT) * (255 / (2 * _HARMONIC_LIMIT))
    return ranges, torch.stack(words, 1), packing.as_bytes(levels)


def write(file: BinaryIO, scene: Stored) -> None:
    scene = scene.for_quantising(degree=3)
    order = stored.morton_order(scene.means)
    ranges, words, levels = stored.joined(map(_encode, scene.blocks(order)), len(order))
    steps = ((ranges[:, 3:6] - ranges[:, :3]) / _field_maxima(_VECTOR_BITS)).amax(1)
    note_coarse_positions(scene, steps[order.argsort() // _CHUNK])

    range_names = []
    for axes in (_POSITION_AXES, _SCALE_AXES, _COLOUR_AXES):
        lows, highs = _range_names(axes)
        range_names += lows + highs
    count, harmonics = levels.shape
    elements = {
        "chunk": Layout(len(ranges), "float", range_names),
        "vertex": Layout(count, "uint", _WORDS),
    }
    if harmonics:
        elements["sh"] = Layout(count, "uchar", numbered("f_rest", harmonics))
    write_header(file, elements, as_comments(scene.marks))
    write_rows(file, ranges, "<f4")
    write_rows(file, words, "<u4")
    write_rows(file, levels, "u1")
