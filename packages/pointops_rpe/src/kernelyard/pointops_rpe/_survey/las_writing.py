"""Writing a copy of a LAS or LAZ file in which only the labels are new."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from .._runtime import FileError
from .las import (
    COMPRESSED,
    HAS_WKT,
    HEADER_SIZES,
    LASZIP,
    RECORD_HEAD,
    Kind,
    LasFile,
    fields_of,
)
from .units import GEOTIFF, WKT, geotiff_as_wkt

CONFIDENCE = "confidence"
_LAST_OLD_CLASS = 31  # point formats 0 to 5 have five bits for a class
_WIDER_FORMATS = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_SCAN_ANGLE_STEP = 0.006  # degrees, from format 6 on
_COPC = b"copc"  # the owner of the index, which the copy's chunks would not match
_COPY_BYTES = 2**24
_MAX_SHORT = 2**16 - 1  # bounds the bytes of a point, and those of a record

_EXTRA_BYTES = (b"LASF_Spec", 4)
_DESCRIPTOR = struct.Struct("<2xBB32s124x32s")  # an extra dimension's type, options, name and text
_UNTYPED, _UINT8, _FLOAT32 = 0, 1, 9
_TYPE_SIZES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8)  # of types 1 to 10; pairs and triples of them follow
_IS_SCALED = 0x18  # in the options
_MOST_UNTYPED = 7  # the options hold this count of bytes, and laspy reads more as _IS_SCALED


class Labels(NamedTuple):
    """For some points of a chunk. The others keep their class."""

    places: np.ndarray
    codes: np.ndarray
    confidence: np.ndarray


def require_field_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"field: expected a string, got {type(name).__name__}")
    if not (name.isascii() and name.isidentifier() and len(name) < 32):
        raise ValueError(f"field: expected up to 31 letters, digits and underscores, got {name!r}")
    taken = {n.lower() for old in (5, 10) for n in laspy.PointFormat(old).dimension_names}
    if name.lower() in {*taken, CONFIDENCE}:
        raise ValueError(f"field: {name} is the name of another dimension")


def _record(kind: Kind, content: bytes) -> bytes:
    return RECORD_HEAD.pack(*kind, len(content)) + content


class _ExtraBytes:
    """What follows the standard fields of each point, and the descriptors that name it."""

    def __init__(self, file: LasFile) -> None:
        self._path = file.path
        self.size = file.point_size - file.point_format.size
        self.descriptors = bytearray(file.content(_EXTRA_BYTES) or b"")

    def place_for(self, name: str, data_type: int, text: str) -> slice:
        """The bytes of this dimension. It is added, unless an earlier labelling has left it."""
        damaged = FileError(
            self._path, "the record of its extra dimensions does not fit its points"
        )
        if len(self.descriptors) % _DESCRIPTOR.size:
            raise damaged
        places, end = {}, 0
        for number, (kind, options, stored, _) in enumerate(
            _DESCRIPTOR.iter_unpack(self.descriptors)
        ):
            repeats, scalar = divmod(kind - 1, len(_TYPE_SIZES))
            start = end
            end += options if kind == _UNTYPED else (repeats + 1) * _TYPE_SIZES[scalar]
            if stored.partition(b"\0")[0] == name.encode():
                if kind != data_type or options & _IS_SCALED:
                    raise FileError(
                        self._path, f"it has a dimension {name} already, of another type"
                    )
                places[number] = slice(start, end)
        if end > self.size:
            raise damaged
        descriptor = _DESCRIPTOR.pack(data_type, 0, name.encode(), text.encode())
        for number, place in places.items():  # its old descriptor may state a range of values
            self.descriptors[number * len(descriptor) : (number + 1) * len(descriptor)] = descriptor
            return place

        for start in range(end, self.size, _MOST_UNTYPED):  # readers must skip undescribed bytes
            count = min(self.size - start, _MOST_UNTYPED)
            self.descriptors += _DESCRIPTOR.pack(_UNTYPED, count, b"undescribed_%d" % start, b"")
        self.descriptors += descriptor
        start, self.size = self.size, self.size + _TYPE_SIZES[data_type - 1]
        if max(len(self.descriptors), self.size + laspy.PointFormat(10).size) > _MAX_SHORT:
            raise FileError(self._path, f"its points have no room for the dimension {name}")
        return slice(start, self.size)


class LabelledCopy:
    """Making one checks that the file can take the new dimensions. Nothing is written yet."""

    def __init__(self, file: LasFile, *, field: str | None, confidence: bool) -> None:
        self.file = file
        self._extra = _ExtraBytes(file)
        self._field = self._confidence = None
        if field:
            self._field = self._extra.place_for(field, _UINT8, "predicted class")
        if confidence:
            self._confidence = self._extra.place_for(
                CONFIDENCE, _FLOAT32, "probability of the class"
            )

    def format_for(self, highest_code: int) -> int:
        """The file's own point format, unless that cannot hold this class."""
        if self._field or highest_code <= _LAST_OLD_CLASS:
            return self.file.format_id
        return _WIDER_FORMATS.get(self.file.format_id, self.file.format_id)

    def write(self, path: Path, labels: Iterable[Labels], format_id: int) -> None:
        """`labels` has an entry for each of the file's chunks. The path's ending picks LAZ."""
        point_format = laspy.PointFormat(format_id)
        header, records = self.file.header.copy(), {}
        header["format"], header["point_size"] = format_id, point_format.size + self._extra.size
        if self._field or self._confidence:
            records[_EXTRA_BYTES] = bytes(self._extra.descriptors)
        if format_id != self.file.format_id:
            records |= self._raise_version(header)
        laszip = None
        if path.suffix.lower() == ".laz":
            header["format"] |= COMPRESSED
            laszip = lazrs.LazVlr.new_for_compression(format_id, self._extra.size)
            records[LASZIP] = bytes(laszip.record_data())

        with path.open("wb") as output:
            self._write_records(output, header, records)
            chunks = zip(self.file.chunks(), labels, strict=True)
            labelled = (self._labelled(rows, each, point_format) for rows, each in chunks)
            if laszip:
                _compress(output, laszip, labelled)
            else:
                output.writelines(rows.data for rows in labelled)
            self._write_extended_records(output, header, replaced=records)
            output.seek(0)
            output.write(header.tobytes()[: HEADER_SIZES[int(header["minor"])]])

    def _raise_version(self, header: Any) -> dict[Kind, bytes]:
        """Makes it a header of LAS 1.4, which wants its CRS as WKT. Returns the records to add."""
        if not header["count"]:
            header["by_return"][:5] = header["legacy_by_return"]
        header["minor"], header["count"] = 4, self.file.count
        header["legacy_count"] = header["legacy_by_return"] = 0
        if header["encoding"] & HAS_WKT or self.file.content(GEOTIFF) is None:
            header["encoding"] |= HAS_WKT
        elif wkt := geotiff_as_wkt(self.file):
            header["encoding"] |= HAS_WKT
            return {WKT: wkt}
        return {}

    def _write_records(self, output: BinaryIO, header: Any, new: dict[Kind, bytes]) -> None:
        """Writes all that comes before the points, but leaves a gap for the header."""
        file = self.file
        header_end = int(file.header["header_size"])
        output.write(bytes(HEADER_SIZES[int(header["minor"])]))
        output.write(file.read(HEADER_SIZES[int(file.header["minor"])], header_end))
        header["header_size"] = min(output.tell(), _MAX_SHORT)
        kept = [r for r in file.records if r.kind not in (LASZIP, *new) and r.kind[0] != _COPC]
        output.writelines(file.read(record.start, record.end) for record in kept)
        output.writelines(_record(kind, content) for kind, content in new.items())
        records_end = file.records[-1].end if file.records else header_end
        output.write(file.read(records_end, file.points_start))
        header["record_count"], header["points_start"] = len(kept) + len(new), output.tell()

    def _write_extended_records(
        self, output: BinaryIO, header: Any, *, replaced: dict[Kind, bytes]
    ) -> None:
        records = self.file.extended_records
        kept = [r for r in records if r.kind not in replaced and r.kind[0] != _COPC]
        end = output.seek(0, 2)
        header["extended_start"], header["extended_count"] = end if kept else 0, len(kept)
        for record in kept:
            if record.start == self.file.header["waveforms_start"]:
                header["waveforms_start"] = output.tell()
            for start in range(record.start, record.end, _COPY_BYTES):
                output.write(self.file.read(start, min(start + _COPY_BYTES, record.end)))

    def _widened(self, rows: np.ndarray, point_format: Any) -> np.ndarray:
        """The same points in the copy's format, with room for its extra dimensions."""
        old_format, size = self.file.point_format, point_format.size + self._extra.size
        if point_format.id == old_format.id:
            return (
                rows if size == rows.shape[1] else np.pad(rows, [(0, 0), (0, size - rows.shape[1])])
            )
        wide = np.zeros((len(rows), size), np.uint8)
        extra = rows[:, old_format.size :]
        wide[:, point_format.size :][:, : extra.shape[1]] = extra
        old, new = fields_of(rows, old_format), fields_of(wide, point_format)
        for name in set(old_format.dimension_names) & set(point_format.dimension_names):
            new[name] = np.asarray(old[name])
        new["scan_angle"] = np.rint(old["scan_angle_rank"] / _SCAN_ANGLE_STEP)
        return wide

    def _labelled(self, rows: np.ndarray, labels: Labels, point_format: Any) -> np.ndarray:
        rows = self._widened(rows, point_format)
        fields, extra = fields_of(rows, point_format), rows[:, point_format.size :]
        codes = np.array(fields["classification"], np.uint8)
        codes[labels.places] = labels.codes
        if self._field:
            extra[:, self._field] = codes[:, None]
        else:
            fields["classification"] = codes
        if self._confidence:
            confidence = np.zeros((len(rows), 1), "<f4")
            confidence[labels.places, 0] = labels.confidence
            extra[:, self._confidence] = confidence.view(np.uint8)
        return rows


def _compress(output: BinaryIO, laszip: Any, chunks: Iterable[np.ndarray]) -> None:
    try:
        compressor = lazrs.ParLasZipCompressor(output, laszip)
        for rows in chunks:
            compressor.compress_many(rows.reshape(-1))
        compressor.done()
    except lazrs.LazrsError:
        # lazrs hides why a write failed. Another write raises the cause, such as a full disk.
        output.write(bytes(_COPY_BYTES))
        raise
