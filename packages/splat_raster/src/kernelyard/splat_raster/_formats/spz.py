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

MAGIC = b"NGSP"
GZIP_MAGIC = b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")
_ANTIALIASED = 1  # a bit of the header's flags
_WRITTEN_VERSION = 3  # more readers know it than 4

_MAX_INFLATION = 200  # real scenes shrink to no less than a tenth
_ALWAYS_ALLOWED_BYTES = 2**24

_POSITION_BITS = 24  # signed, in fixed point
_SIGN_BIT = 2 ** (_POSITION_BITS - 1)
_MAX_FRACTION_BITS = 12  # that are written
_COLOUR_SCALE = 0.15
_ROTATION_BITS = (2, 10, 10, 10)  # which component is the largest, then the other three
_MAGNITUDE_BITS = 9  # of each of those three, below its sign
_MAX_MAGNITUDE = 2**_MAGNITUDE_BITS - 1  # stands for the square root of a half
_TO_WXYZ = [3, 0, 1, 2]
_TO_XYZW = [1, 2, 3, 0]


class _Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    degree: int
    fraction_bits: int
    flags: int
    streams: int

    def widths(self) -> list[int]:
        """The bytes that one Gaussian takes in each of the six arrays."""
        position, opacity, colour, scales = 9, 1, 3, 3
        rotation = 3 if self.version == 2 else 4
        harmonics = 3 * ((self.degree + 1) ** 2 - 1)
        return [position, opacity, colour, scales, rotation, harmonics]


def _other_axes(scene: Stored) -> Stored:
    """Converts between this format's axes (right, up, back) and a PLY's, either way.

    That is half a turn about x, which negates the harmonics that are odd in y and z together.
    """
    orders = [(n, m) for n in range(math.isqrt(scene.sh.shape[1])) for m in range(-n, n + 1)]
    signs = scene.sh.new_tensor([(-1.0) ** (n + abs(m) + (m < 0)) for n, m in orders])
    return scene._replace(
        means=scene.means * scene.means.new_tensor([1, -1, -1]),
        quats=scene.quats * scene.quats.new_tensor([1, 1, -1, -1]),
        sh=scene.sh * signs[:, None],
    )


def _read_exactly(read: Callable[[int], bytes], size: int) -> bytes:
    data = read(size)
    if len(data) < size:
        raise ValueError("cut off: its header claims more than it holds")
    return data


def _read_header(read: Callable[[int], bytes], file_size: int) -> _Header:
    header = _Header(*_HEADER.unpack(_read_exactly(read, _HEADER.size)))
    if header.magic != MAGIC:
        raise ValueError("it is packed with gzip, but is not an .spz; unpack it first")
    if header.version not in (2, 3, 4):
        raise ValueError(f"expected .spz version 2, 3 or 4, got {header.version}")
    if header.degree > 4 or header.fraction_bits > _POSITION_BITS:
        raise ValueError(f"damaged: degree {header.degree}, {header.fraction_bits} fraction bits")
    stored.require_count(header.gaussians)
    if header.gaussians * sum(header.widths()) > _MAX_INFLATION * file_size + _ALWAYS_ALLOWED_BYTES:
        raise ValueError(f"it claims {header.gaussians} Gaussians, too many for {file_size} bytes")
    return header


def _gzip_arrays(file: BinaryIO, size: int) -> tuple[_Header, list[bytes]]:
    """Versions 2 and 3: the header and the arrays are one gzip stream."""
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            header = _read_header(stream.read, size)
            arrays = [_read_exactly(stream.read, header.gaussians * n) for n in header.widths()]
            stream.read(1)  # at the end, this compares the checksum
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cut off or damaged: {error}") from None
    return header, arrays


def _zstd_arrays(file: BinaryIO, size: int) -> tuple[_Header, list[bytes]]:
    """Version 4: a plain header, a table of sizes, and a stream for each array that has bytes."""
    import zstandard

    header = _read_header(file.read, size)
    table_offset = int.from_bytes(_read_exactly(file.read, 4), "little")
    file.seek(table_offset)
    table = list(struct.iter_unpack("<QQ", _read_exactly(file.read, 16 * header.streams)))
    lengths = [header.gaussians * width for width in header.widths()]
    if [raw for _, raw in table] != [length for length in lengths if length]:
        raise ValueError("damaged: its streams do not have the sizes that its header gives")
    streams = (_read_exactly(file.read, min(packed, size)) for packed, _ in table)
    unpack = zstandard.ZstdDecompressor().stream_reader
    try:
        return header, [_read_exactly(unpack(next(streams)).read, n) if n else b"" for n in lengths]
    except zstandard.ZstdError as error:
        raise ValueError(f"damaged: {error}") from None


def _from_bytes(parts: Tensor) -> Tensor:
    """Unsigned integers from their little-endian bytes, which lie along the last axis."""
    return (parts.long() << (8 * torch.arange(parts.shape[-1], device="cpu"))).sum(-1)


def _to_bytes(integers: Tensor, count: int) -> Tensor:
    return (integers[..., None] >> (8 * torch.arange(count, device="cpu"))) & 255


def _decode_rotations(rows: Tensor) -> Tensor:
    if rows.shape[1] == 3:  # version 2 holds x, y and z, and w is positive
        return stored.with_largest(rows.new_zeros(len(rows)), rows.float() / 127.5 - 1)
    fields = stored.unpacked(_from_bytes(rows), *_ROTATION_BITS)
    largest, others = fields[:, 0], fields[:, 1:]
    signs = 1 - 2 * (others >> _MAGNITUDE_BITS)
    smallest = ((others & _MAX_MAGNITUDE) * signs).float() * (math.sqrt(0.5) / _MAX_MAGNITUDE)
    return stored.with_largest(largest, smallest)[:, _TO_WXYZ]


def _encode_rotations(quats: Tensor) -> Tensor:
    largest, smallest = stored.three_smallest(quats[:, _TO_XYZW])
    magnitudes = (smallest.abs() * (_MAX_MAGNITUDE / math.sqrt(0.5))).round().long()
    others = magnitudes.clamp(max=_MAX_MAGNITUDE) | ((smallest < 0).long() << _MAGNITUDE_BITS)
    return _to_bytes(stored.packed(torch.cat([largest[:, None], others], 1), *_ROTATION_BITS), 4)


def read(file: BinaryIO) -> Stored:
    read_arrays = _zstd_arrays if file.read(len(MAGIC)) == MAGIC else _gzip_arrays
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header, arrays = read_arrays(file, size)
    positions, opacities, colours, scales, rotations, rest = (
        torch.tensor(np.frombuffer(array, np.uint8), device="cpu").view(header.gaussians, width)
        for array, width in zip(arrays, header.widths(), strict=True)
    )
    if header.flags & _ANTIALIASED:
        warnings.warn("the scene was trained with antialiasing; render it so", stacklevel=3)
    unsigned = _from_bytes(positions.unflatten(1, (3, 3)))
    fixed = (unsigned ^ _SIGN_BIT) - _SIGN_BIT  # extends the sign
    sh = torch.cat([(colours.float() / 255 - 0.5) / _COLOUR_SCALE, rest.float() / 128 - 1], 1)
    return _other_axes(
        Stored(
            means=fixed.float() / 2**header.fraction_bits,
            quats=_decode_rotations(rotations),
            scales=scales.float() / 16 - 10,
            opacities=stored.as_logits(opacities[:, 0].float() / 255),
            sh=sh.unflatten(1, (-1, 3)),
        )
    )


def write(file: BinaryIO, scene: Stored) -> None:
    scene = _other_axes(scene.for_quantising(degree=3))
    count = len(scene.means)
    reach = float(scene.means.abs().max()) if count else 0
    integer_bits = math.ceil(math.log2(reach + 2))
    fraction_bits = min(_MAX_FRACTION_BITS, _POSITION_BITS - 1 - integer_bits)
    if fraction_bits < 0:
        raise ValueError(f"means: .spz holds coordinates up to 2^23, got {reach:.3g}")
    fixed = (scene.means.double() * 2**fraction_bits).round().clamp(max=_SIGN_BIT - 1).long()
    arrays = [
        _to_bytes(fixed, 3),
        255 * scene.opacities.sigmoid(),
        255 * (_COLOUR_SCALE * scene.sh[:, 0] + 0.5),
        16 * (scene.scales + 10),
        _encode_rotations(scene.quats),
        128 * scene.sh[:, 1:] + 128,
    ]
    degree = math.isqrt(scene.sh.shape[1]) - 1
    header = _Header(MAGIC, _WRITTEN_VERSION, count, degree, fraction_bits, flags=0, streams=0)
    # With no name and no time in it, the same scene gives the same file.
    with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as stream:
        stream.write(_HEADER.pack(*header))
        for array in arrays:
            stream.write(stored.as_bytes(array).numpy().tobytes())
