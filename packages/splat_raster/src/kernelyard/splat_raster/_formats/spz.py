"""Niantic's `.spz`: six arrays of bytes, under gzip (versions 2 and 3) or zstd (version 4)."""

import gzip
import io
import math
import struct
import warnings
import zlib
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import stored
from .stored import Stored

MAGIC, GZIP_MAGIC = b"NGSP", b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")
_MOST_INFLATION, _ALWAYS_ALLOWED = 200, 2**24  # real scenes shrink to no less than a tenth
_COLOUR_SCALE, _ANTIALIASED, _MOST_FRACTION_BITS = 0.15, 1, 12
_TO_WXYZ, _TO_XYZW = [3, 0, 1, 2], [1, 2, 3, 0]


class _Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    degree: int
    fraction_bits: int
    flags: int
    streams: int

    def widths(self) -> list[int]:
        """The bytes of a position, an opacity, a colour, the scales, a rotation, the harmonics."""
        return [9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * (self.degree + 1) ** 2 - 3]


def _turned(scene: Stored) -> Stored:
    """Between its axes (right, up, back) and a PLY's: half a turn about x."""
    orders = [(n, m) for n in range(math.isqrt(scene.sh.shape[1])) for m in range(-n, n + 1)]
    signs = torch.tensor([(-1.0) ** (n + abs(m) + (m < 0)) for n, m in orders])
    return scene._replace(
        means=scene.means * torch.tensor([1, -1, -1]),
        quats=scene.quats * torch.tensor([1, 1, -1, -1]),
        sh=scene.sh * signs[:, None],
    )


def _exactly(read: Callable[[int], bytes], size: int) -> bytes:
    data = read(size)
    if len(data) < size:
        raise ValueError("cut off: its header claims more than it holds")
    return data


def _read_header(read: Callable[[int], bytes], file_size: int) -> _Header:
    header = _Header(*_HEADER.unpack(_exactly(read, _HEADER.size)))
    if header.magic != MAGIC:
        raise ValueError("it is packed with gzip, but is not an .spz; unpack it first")
    if header.version not in (2, 3, 4):
        raise ValueError(f"expected .spz version 2, 3 or 4, got {header.version}")
    if header.degree > 4 or header.fraction_bits > 24:
        raise ValueError(f"damaged: degree {header.degree}, {header.fraction_bits} fraction bits")
    stored.require_count(header.gaussians)
    if header.gaussians * sum(header.widths()) > _MOST_INFLATION * file_size + _ALWAYS_ALLOWED:
        raise ValueError(f"it claims {header.gaussians} Gaussians, too many for {file_size} bytes")
    return header


def _gzip_arrays(file: BinaryIO, size: int) -> tuple[_Header, list[bytes]]:
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            header = _read_header(stream.read, size)
            arrays = [_exactly(stream.read, header.gaussians * n) for n in header.widths()]
            stream.read(1)  # at the end, this compares the checksum
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cut off or damaged: {error}") from None
    return header, arrays


def _zstd_arrays(file: BinaryIO, size: int) -> tuple[_Header, list[bytes]]:
    import zstandard

    header = _read_header(file.read, size)
    file.seek(int.from_bytes(_exactly(file.read, 4), "little"))
    table = list(struct.iter_unpack("<QQ", _exactly(file.read, 16 * header.streams)))
    lengths = [header.gaussians * width for width in header.widths()]
    if [raw for _, raw in table] != [length for length in lengths if length]:
        raise ValueError("damaged: its streams do not have the sizes that its header gives")
    streams = (_exactly(file.read, min(packed, size)) for packed, _ in table)
    unpack = zstandard.ZstdDecompressor().stream_reader
    try:
        return header, [_exactly(unpack(next(streams)).read, n) if n else b"" for n in lengths]
    except zstandard.ZstdError as error:
        raise ValueError(f"damaged: {error}") from None


def _little_endian(parts: Tensor) -> Tensor:
    return (parts.long() << 8 * torch.arange(parts.shape[-1])).sum(-1)


def _rotations(rows: Tensor) -> Tensor:
    if rows.shape[1] == 3:
        return stored.with_largest(torch.zeros(len(rows)), rows / 127.5 - 1)
    fields = stored.unpacked(_little_endian(rows), 2, 10, 10, 10)
    smallest = (fields[:, 1:] & 511) * (1 - 2 * (fields[:, 1:] >> 9)) * (math.sqrt(0.5) / 511)
    return stored.with_largest(fields[:, 0], smallest)[:, _TO_WXYZ]


def read(file: BinaryIO) -> Stored:
    plain, size = file.read(4) == MAGIC, file.seek(0, io.SEEK_END)
    file.seek(0)
    header, arrays = (_zstd_arrays if plain else _gzip_arrays)(file, size)
    positions, opacities, colours, scales, rotations, rest = (
        torch.tensor(np.frombuffer(array, np.uint8)).view(header.gaussians, width)
        for array, width in zip(arrays, header.widths(), strict=True)
    )
    if header.flags & _ANTIALIASED:
        warnings.warn("the scene was trained with antialiasing; render it so", stacklevel=3)
    fixed = (_little_endian(positions.unflatten(1, (3, 3))) ^ 2**23) - 2**23
    sh = torch.cat([(colours / 255 - 0.5) / _COLOUR_SCALE, rest / 128 - 1], 1)
    return _turned(
        Stored(
            fixed / 2**header.fraction_bits,
            _rotations(rotations),
            scales / 16 - 10,
            stored.as_logits(opacities[:, 0] / 255),
            sh.unflatten(1, (-1, 3)),
        )
    )


def write(file: BinaryIO, scene: Stored) -> None:
    """Version 3, which more readers know than 4."""
    scene = _turned(scene.for_quantising(3))
    count, reach = len(scene.means), float(scene.means.abs().max()) if len(scene.means) else 0
    bits = min(_MOST_FRACTION_BITS, 23 - math.ceil(math.log2(reach + 2)))
    if bits < 0:
        raise ValueError(f"means: .spz holds coordinates up to 2^23, got {reach:.3g}")
    largest, smallest = stored.three_smallest(scene.quats[:, _TO_XYZW])
    fields = (smallest.abs() * (511 / math.sqrt(0.5))).round().clamp(max=511) + 512 * (smallest < 0)
    fixed = (scene.means.double() * 2**bits).round().clamp(max=2**23 - 1).long()
    arrays = [
        fixed[..., None] >> 8 * torch.arange(3) & 255,
        255 * scene.opacities.sigmoid(),
        255 * (_COLOUR_SCALE * scene.sh[:, 0] + 0.5),
        16 * (scene.scales + 10),
        (largest << 30 | stored.packed(fields, 10, 10, 10))[:, None] >> 8 * torch.arange(4) & 255,
        128 * scene.sh[:, 1:] + 128,
    ]
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as stream:
        stream.write(_HEADER.pack(MAGIC, 3, count, math.isqrt(scene.sh.shape[1]) - 1, bits, 0, 0))
        for array in arrays:
            stream.write(stored.as_bytes(array).numpy().tobytes())
