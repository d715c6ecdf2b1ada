"""Niantic's `.spz`: six arrays of bytes, under gzip (versions 2 and 3) or zstd (version 4)."""

import gzip
import math
import struct
import warnings
import zlib
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._runtime import some_of
from . import packing, stored
from .axes import SPZ_AXES, in_other_axes
from .marks import Marks
from .precision import is_too_many, note_coarse_positions, too_small_for
from .source import Source
from .stored import Stored

MAGIC = b"NGSP"
GZIP_MAGIC = b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")
_HEADER_END = struct.Struct("<I12x")  # version 4 adds where its table of sizes starts
_SIZES = struct.Struct("<QQ")  # of a stream, packed and raw
_ANTIALIASED, _HAS_RECORDS = 1, 2  # bits of the header's flags
_RECORD = struct.Struct("<II")  # a type and a length
_AXES_RECORD = 0xADBE0003
_USUAL_AXES = "rub"
_ZSTD_LEVEL = 12

_MAX_RECORD_BYTES = 2**20
_MAX_INFLATION = 200  # real scenes shrink to no less than a tenth
_ALWAYS_ALLOWED_BYTES = 2**24

_POSITION_BITS = 24  # signed, in fixed point
_SIGN_BIT = 2 ** (_POSITION_BITS - 1)
_USUAL_FRACTION_BITS = 12
_LEAST_LOG_SCALE, _SCALE_LEVELS = -10, 16  # a byte counts sixteenths from there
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


def _axes(source: Source, records: bytes) -> str:
    """The axes of the file's arrays: as a record names them, or else as the caller does."""
    axes, unknown, offset = None, set(), 0
    while offset < len(records):
        start = offset + _RECORD.size
        kind, length = _RECORD.unpack(records[offset:start].ljust(_RECORD.size, b"\0"))
        if (offset := start + length) > len(records):
            raise ValueError("damaged: a record runs into the table of sizes")
        if kind != _AXES_RECORD:
            unknown.add(f"{kind:#010x}")
            continue
        number = int.from_bytes(records[start : start + 4], "little")
        if length != 4 or number > len(SPZ_AXES):
            raise ValueError(f"expected its record of axes to hold 0 to 8, got {number}")
        axes = SPZ_AXES[number - 1] if number else None
    if unknown:
        source.note(f"these types of record are not read: {some_of(sorted(unknown))}")
    if axes and source.spz_axes not in (None, axes):
        source.note(f"it says that its axes are {axes}, so {source.spz_axes} is not applied")
    return axes or source.spz_axes or _USUAL_AXES


def _gzip_arrays(source: Source) -> tuple[_Header, bytes, list[bytes]]:
    """Versions 2 and 3: the header and the arrays are one gzip stream."""
    try:
        with gzip.GzipFile(fileobj=source.file) as stream:
            header = _read_header(stream.read, source.size)
            arrays = [_read_exactly(stream.read, header.gaussians * n) for n in header.widths()]
            stream.read(1)  # at the end, this compares the checksum
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cut off or damaged: {error}") from None
    if header.flags & _HAS_RECORDS:
        source.note("its records are not read, since it is older than version 4")
    return header, b"", arrays


def _zstd_arrays(source: Source) -> tuple[_Header, bytes, list[bytes]]:
    """Version 4: a plain header, records, a table of sizes, and a stream for each array."""
    import zstandard

    file, size = source.file, source.size
    header = _read_header(file.read, size)
    table_offset = int.from_bytes(_read_exactly(file.read, 4), "little")
    records = b""
    if header.flags & _HAS_RECORDS:
        length = table_offset - file.seek(_HEADER.size + _HEADER_END.size)
        if not 0 <= length <= _MAX_RECORD_BYTES:
            raise ValueError(f"it claims {length} bytes of records; the limit is 1 MiB")
        records = _read_exactly(file.read, length)
    file.seek(table_offset)
    table = list(_SIZES.iter_unpack(_read_exactly(file.read, _SIZES.size * header.streams)))
    lengths = [header.gaussians * width for width in header.widths()]
    if [raw for _, raw in table] != [length for length in lengths if length]:
        raise ValueError("damaged: its streams do not have the sizes that its header gives")
    streams = (_read_exactly(file.read, min(packed, size)) for packed, _ in table)
    unpack = zstandard.ZstdDecompressor().stream_reader
    try:
        arrays = [_read_exactly(unpack(next(streams)).read, n) if n else b"" for n in lengths]
    except zstandard.ZstdError as error:
        raise ValueError(f"damaged: {error}") from None
    return header, records, arrays


def _from_bytes(parts: Tensor) -> Tensor:
    """Unsigned integers from their little-endian bytes, which lie along the last axis."""
    return (parts.long() << (8 * torch.arange(parts.shape[-1], device="cpu"))).sum(-1)


def _to_bytes(integers: Tensor, count: int) -> Tensor:
    return (integers[..., None] >> (8 * torch.arange(count, device="cpu"))) & 255


def _decode_rotations(rows: Tensor) -> Tensor:
    if rows.shape[1] == 3:  # version 2 holds x, y and z, and w is positive
        return packing.with_largest(rows.new_zeros(len(rows)), rows.float() / 127.5 - 1)
    fields = packing.unpacked(_from_bytes(rows), *_ROTATION_BITS)
    largest, others = fields[:, 0], fields[:, 1:]
    signs = 1 - 2 * (others >> _MAGNITUDE_BITS)
    smallest = ((others & _MAX_MAGNITUDE) * signs).float() * (math.sqrt(0.5) / _MAX_MAGNITUDE)
    return packing.with_largest(largest, smallest)[:, _TO_WXYZ]


def _encode_rotations(quats: Tensor) -> Tensor:
    largest, smallest = packing.three_smallest(quats[:, _TO_XYZW])
    magnitudes = (smallest.abs() * (_MAX_MAGNITUDE / math.sqrt(0.5))).round().long()
    others = magnitudes.clamp(max=_MAX_MAGNITUDE) | ((smallest < 0).long() << _MAGNITUDE_BITS)
    return _to_bytes(packing.packed(torch.cat([largest[:, None], others], 1), *_ROTATION_BITS), 4)


def _decode(arrays: list[Tensor], fraction_bits: int) -> Stored:
    positions, opacities, colours, scales, rotations, rest = arrays
    unsigned = _from_bytes(positions.unflatten(1, (3, 3)))
    fixed = (unsigned ^ _SIGN_BIT) - _SIGN_BIT  # extends the sign
    sh = torch.cat([(colours.float() / 255 - 0.5) / _COLOUR_SCALE, rest.float() / 128 - 1], 1)
    return Stored(
        means=fixed.float() / 2**fraction_bits,
        quats=_decode_rotations(rotations),
        scales=scales.float() / _SCALE_LEVELS + _LEAST_LOG_SCALE,
        opacities=stored.as_logits(opacities[:, 0].float() / 255),
        sh=sh.unflatten(1, (-1, 3)),
    )


def read(source: Source) -> Stored:
    read_arrays = _zstd_arrays if source.start.startswith(MAGIC) else _gzip_arrays
    header, records, arrays = read_arrays(source)
    axes = _axes(source, records)
    tables = [
        np.frombuffer(array, np.uint8).reshape(header.gaussians, width)
        for array, width in zip(arrays, header.widths(), strict=True)
    ]

    def decode(rows: slice) -> Stored:
        parts = [torch.tensor(table[rows], device="cpu") for table in tables]
        return in_other_axes(_decode(parts, header.fraction_bits), axes)

    marks = Marks(antialiased=bool(header.flags & _ANTIALIASED))
    return Stored.empty(header.gaussians, header.degree, marks).filled_by(decode)


def _fraction_bits(scene: Stored) -> int:
    """The usual number, or fewer to reach a far Gaussian, or more for a scene in small units."""
    reach = float(scene.means.abs().max()) if len(scene.means) else 0
    most = _POSITION_BITS - 1 - math.ceil(math.log2(reach + 2))
    if most < 0:
        raise ValueError(f"means: .spz holds coordinates up to 2^23, got {reach:.3g}")
    bits = min(_USUAL_FRACTION_BITS, most)
    return most if is_too_many(too_small_for(scene.scales, 2.0**-bits)) else bits


def _note_clipped_scales(scene: Stored) -> None:
    """A flat Gaussian's thickness may be clipped unseen, so the two larger scales decide."""
    low, high = _LEAST_LOG_SCALE, _LEAST_LOG_SCALE + 255 / _SCALE_LEVELS
    clipped = (scene.scales.median(1).values < low) | (scene.scales.amax(1) > high)
    if is_too_many(clipped):
        warnings.warn(
            f"the format holds scales from {math.exp(low):.1e} to {math.exp(high):.0f}, so"
            f" {int(clipped.sum())} of {len(clipped)} Gaussians change their size; use other"
            " units, or another format",
            stacklevel=2,
        )


def _encode(scene: Stored, version: int) -> tuple[_Header, list[memoryview]]:
    """The header, and those of the six arrays that have any bytes."""
    scene = scene.for_quantising(degree=4 if version == 4 else 3)
    fraction_bits = _fraction_bits(scene)
    note_coarse_positions(scene, 2.0**-fraction_bits)
    _note_clipped_scales(scene)

    def encode(block: Stored) -> list[Tensor]:
        means, quats, scales, opacities, sh = in_other_axes(block, _USUAL_AXES).tensors()
        fixed = (means.double() * 2**fraction_bits).round().clamp(max=_SIGN_BIT - 1).long()
        levels = [
            _to_bytes(fixed, 3),
            255 * opacities.sigmoid(),
            255 * (_COLOUR_SCALE * sh[:, 0] + 0.5),
            _SCALE_LEVELS * (scales - _LEAST_LOG_SCALE),
            _encode_rotations(quats),
            128 * sh[:, 1:] + 128,
        ]
        return [packing.as_bytes(array) for array in levels]

    arrays = stored.joined(map(encode, scene.blocks()), len(scene.means))
    flags = _ANTIALIASED if scene.marks.antialiased else 0
    header = _Header(MAGIC, version, len(scene.means), scene.degree, fraction_bits, flags, 0)
    return header, [array.flatten().numpy().data for array in arrays if array.numel()]


def write_version_3(file: BinaryIO, scene: Stored) -> None:
    header, arrays = _encode(scene, version=3)
    # With no name and no time in it, the same scene gives the same file.
    with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as stream:
        stream.write(_HEADER.pack(*header))
        stream.writelines(arrays)


def write_version_4(file: BinaryIO, scene: Stored) -> None:
    import zstandard

    header, arrays = _encode(scene, version=4)
    compressor = zstandard.ZstdCompressor(level=_ZSTD_LEVEL, write_checksum=True)
    streams = [compressor.compress(array) for array in arrays]
    file.write(_HEADER.pack(*header._replace(streams=len(streams))))
    file.write(_HEADER_END.pack(_HEADER.size + _HEADER_END.size))
    for stream, array in zip(streams, arrays, strict=True):
        file.write(_SIZES.pack(len(stream), len(array)))
    file.writelines(streams)
