"""Reading a LAS or LAZ file: its header and records as bytes, and its points in chunks.

laspy gives the points their fields, and lazrs decompresses them. The header is not left to laspy,
which decodes its text and rebuilds its records, so that they would not be written back as they are.
"""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from .._runtime import FileError

CHUNK_POINTS = 1_000_000
_CHUNK_BYTES = 2**27  # points with many extra dimensions come in smaller chunks
_MAX_HEADER_BYTES = 2**26  # with its records
_MAX_FORMAT = 10

# The header of LAS 1.4. Those of earlier versions are its first bytes.
HEADER = np.dtype(
    [
        ("signature", "S4"),
        ("source", "<u2"),
        ("encoding", "<u2"),
        ("project", "V16"),
        ("major", "u1"),
        ("minor", "u1"),
        ("origin", "V68"),  # the system, the software and the date
        ("header_size", "<u2"),
        ("points_start", "<u4"),
        ("record_count", "<u4"),
        ("format", "u1"),
        ("point_size", "<u2"),
        ("legacy_count", "<u4"),
        ("legacy_by_return", "<u4", 5),
        ("scales", "<f8", 3),
        ("offsets", "<f8", 3),
        ("bounds", "<f8", (3, 2)),  # each axis's greatest and least
        ("waveforms_start", "<u8"),
        ("extended_start", "<u8"),
        ("extended_count", "<u4"),
        ("count", "<u8"),
        ("by_return", "<u8", 15),
    ]
)
HEADER_SIZES = {0: 227, 1: 227, 2: 227, 3: 235, 4: HEADER.itemsize}  # by minor version
# The flags have their fields' types, since NumPy 1 refuses `field |= flag` for a Python int.
COMPRESSED = np.uint8(0x80)  # in the format's number
HAS_WKT = np.uint16(0x10)  # in the encoding
_HAS_WAVEFORMS = 0x02

RECORD_HEAD = struct.Struct("<2x16sHH32x")  # the owner, the number and the size of the content
_EXTENDED_HEAD = struct.Struct("<2x16sHQ32x")
LASZIP = (b"laszip encoded", 22204)
_UNCHUNKED = b"\1\0"  # the first LASzip compressor, at the start of its record
Kind = tuple[bytes, int]


class Record(NamedTuple):
    """Where a variable-length record lies in its file."""

    kind: Kind
    start: int
    content_start: int
    end: int


class LasFile:
    """A file whose header has been checked against its size. It holds nothing open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise FileError(path, "expected a LAS or LAZ file, not a folder or a pipe")
        with path.open("rb") as file:
            self._size = os.fstat(file.fileno()).st_size
            self.header = self._read_header(file)
            self.records = self._list_records(
                file,
                RECORD_HEAD,
                start=int(self.header["header_size"]),
                count=int(self.header["record_count"]),
                limit=self.points_start,
            )
            self.count = int(self.header["count"] or self.header["legacy_count"])
            self.format_id = int(self.header["format"]) & 0x3F
            self.point_size = int(self.header["point_size"])
            self.point_format = self._point_format()
            self.is_compressed = bool(self.header["format"] & COMPRESSED)
            self.extended_records = self._list_extended_records(file)
            self._is_parallel = self.is_compressed and self._check_chunks(file)
            if not self.is_compressed:
                self._check_size()

    @property
    def points_start(self) -> int:
        return int(self.header["points_start"])

    def read(self, start: int, end: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def content(self, kind: Kind) -> bytes | None:
        """What the first record of this kind holds, if there is one."""
        for record in (*self.records, *self.extended_records):
            if record.kind == kind:
                end = min(record.end, record.content_start + _MAX_HEADER_BYTES)
                return self.read(record.content_start, end)
        return None

    def chunks(self) -> Iterator[np.ndarray]:
        """The points in the file's order, as bytes [points, point_size]."""
        step = min(CHUNK_POINTS, _CHUNK_BYTES // self.point_size)
        with self.path.open("rb") as file:
            file.seek(self.points_start)
            if self.is_compressed and self.count:
                kind = (
                    lazrs.ParLasZipDecompressor if self._is_parallel else lazrs.LasZipDecompressor
                )
                with self._decompressing():
                    decompressor = kind(file, self.content(LASZIP))
            for first in range(0, self.count, step):
                rows = np.empty((min(step, self.count - first), self.point_size), np.uint8)
                if self.is_compressed:
                    with self._decompressing():
                        decompressor.decompress_many(rows.reshape(-1))
                elif file.readinto(rows.data) != rows.size:
                    raise FileError(self.path, "it was cut off while it was read")
                yield rows

    def _read_header(self, file: BinaryIO) -> Any:
        start = file.read(HEADER.itemsize)
        if not start.startswith(b"LASF"):
            raise FileError(self.path, "it is not a LAS or LAZ file" if start else "it is empty")
        if len(start) < HEADER_SIZES[0]:
            raise FileError(self.path, "it is cut off in its header")
        major, minor = start[24:26]
        if major != 1 or minor not in HEADER_SIZES:
            raise FileError(self.path, f"expected LAS 1.0 to 1.4, got {major}.{minor}")
        known = start[: HEADER_SIZES[minor]].ljust(HEADER.itemsize, b"\0")
        header = np.frombuffer(known, HEADER).reshape(())
        if not HEADER_SIZES[minor] <= header["header_size"] <= header["points_start"]:
            raise FileError(self.path, "its header is damaged: its sizes contradict each other")
        if header["points_start"] > self._size:
            raise FileError(self.path, "it is cut off before its points")
        if header["points_start"] > _MAX_HEADER_BYTES:
            raise FileError(self.path, "its header and records pass the limit of 64 MiB")
        if not (
            np.isfinite([header["scales"], header["offsets"]]).all() and header["scales"].all()
        ):
            raise FileError(self.path, "its header is damaged: a scale or an offset is unusable")
        return header

    def _list_records(
        self, file: BinaryIO, head: struct.Struct, *, start: int, count: int, limit: int
    ) -> list[Record]:
        records = []
        if count * head.size > _MAX_HEADER_BYTES:
            raise FileError(self.path, f"its header is damaged: it claims {count:,} records")
        for _ in range(count):
            end = content_start = start + head.size
            if end <= limit:
                file.seek(start)
                owner, number, size = head.unpack(file.read(head.size))
                end += size
            if end > limit:
                raise FileError(self.path, "it is cut off or damaged: a record runs past its end")
            records.append(Record((owner.partition(b"\0")[0], number), start, content_start, end))
            start = end
        return records

    def _list_extended_records(self, file: BinaryIO) -> list[Record]:
        start, count = int(self.header["extended_start"]), int(self.header["extended_count"])
        if not count and self.header["encoding"] & _HAS_WAVEFORMS:  # the only one in LAS 1.3
            start = int(self.header["waveforms_start"])
            count = int(start > 0)
        return self._list_records(file, _EXTENDED_HEAD, start=start, count=count, limit=self._size)

    def _point_format(self) -> Any:
        if self.format_id > _MAX_FORMAT:
            raise FileError(self.path, f"expected a point format up to 10, got {self.format_id}")
        point_format = laspy.PointFormat(self.format_id)
        if self.point_size < point_format.size:
            raise FileError(self.path, "its header is damaged: a point is smaller than its format")
        return point_format

    def _require_room(self, room: int) -> None:
        if self.count > room:
            reason = f"it claims {self.count:,} points but has room for {room:,}"
            raise FileError(self.path, f"{reason}, so it is cut off or damaged")
        if room and not self.count:
            raise FileError(self.path, "its header counts no points, though it holds some")

    def _check_size(self) -> None:
        end = self.extended_records[0].start if self.extended_records else self._size
        room = max(end - self.points_start, 0) // self.point_size
        self._require_room(room)
        if room > self.count:
            message = f"its header counts {self.count:,} of {room:,} points; the rest are left out"
            warnings.warn(f"{self.path}: {message}", stacklevel=2)

    def _check_chunks(self, file: BinaryIO) -> bool:
        """Checks what lazrs would allocate by. Returns whether threads can share the chunks."""
        description = self.content(LASZIP)
        if description is None:
            raise FileError(self.path, "it is marked as compressed, but has no LASzip record")
        with self._decompressing():
            laszip = lazrs.LazVlr(description)
        if laszip.item_size() != self.point_size:
            raise FileError(self.path, "its header is damaged: it gives two sizes for a point")
        if description.startswith(_UNCHUNKED):
            return False

        def integer_at(place: int, size: int) -> int:
            file.seek(place)
            return int.from_bytes(file.read(size), "little", signed=True)

        table_start = integer_at(self.points_start, 8)
        if table_start == -1:  # a writer that could not seek has put it last
            table_start = integer_at(self._size - 8, 8)
        if not self.points_start < table_start <= self._size - 8:
            raise FileError(self.path, "it is cut off: the table of its chunks is missing")
        if not 0 <= integer_at(table_start + 4, 4) <= self._size // self.point_size:
            raise FileError(self.path, "the table of its chunks is damaged")
        file.seek(self.points_start)
        with self._decompressing():
            table = lazrs.read_chunk_table(file, laszip)
        if sum(size for _, size in table) > self._size:
            raise FileError(self.path, "the table of its chunks is damaged")
        counts = [count for count, size in table if size >= self.point_size]
        self._require_room(sum(counts))
        return max(counts, default=0) * self.point_size <= _CHUNK_BYTES

    @contextmanager
    def _decompressing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # A panic in lazrs arrives as a BaseException of a class that cannot be imported.
            if isinstance(error, lazrs.LazrsError) or type(error).__name__ == "PanicException":
                raise FileError(self.path, f"its compressed points are damaged: {error}") from None
            raise


def fields_of(rows: np.ndarray, point_format: Any) -> Any:
    """laspy's view of the standard fields of points [N, bytes]. Setting one changes `rows`."""
    standard = rows[:, : point_format.size].view(point_format.dtype())[:, 0]
    return laspy.PackedPointRecord(standard, point_format)
