"""The PLY container: a header, then a table for each element."""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray
from torch import Tensor

from .stored import require_count

_MAX_HEADER = 2**20  # bytes
_MAX_LINE = 2**20  # bytes, of a row of text
_MAX_DIGITS = 19  # of a number of rows
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BLOCK_BYTES = 2**20  # a block stays in the cache while its columns are sorted out
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# NumPy's code for each of the types, which have two names each.
_TYPES = {
    "char": "i1", "int8": "i1",
    "uchar": "u1", "uint8": "u1",
    "short": "i2", "int16": "i2",
    "ushort": "u2", "uint16": "u2",
    "int": "i4", "int32": "i4",
    "uint": "u4", "uint32": "u4",
    "float": "f4", "float32": "f4",
    "double": "f8", "float64": "f8",
}  # fmt: skip


class Layout(NamedTuple):
    """An element to write, whose properties are all of one of PLY's types."""

    rows: int
    type_name: str
    properties: Sequence[str]


class Table:
    """An element's rows: in memory, or from an offset of a file that stays open."""

    def __init__(self, row: np.dtype[Any], rows: int, source: NDArray[Any] | tuple[BinaryIO, int]):
        self.names: tuple[str, ...] = row.names or ()
        self.rows, self._row, self._source = rows, row, source
        self._read: set[str] = set()

    def type_of(self, name: str) -> np.dtype[Any]:
        return self._row[name]

    def unread(self) -> list[str]:
        """The properties that `columns` has not been asked for."""
        return [name for name in self.names if name not in self._read]

    def columns(self, *groups: Sequence[str], dtype: type = np.float32) -> list[Tensor]:
        """Reads a tensor [rows, len(group)] for each group of properties, all in one pass."""
        if missing := [name for group in groups for name in group if name not in self.names]:
            raise ValueError(f"it has no {', '.join(missing[:8])}")
        self._read.update(*groups)
        results: list[NDArray[Any]] = [np.empty((self.rows, len(g)), dtype) for g in groups]
        places = {name: place for place, name in enumerate(self.names)}
        wanted = [
            (np.array([places[name] for name in group]), result)
            for group, result in zip(groups, results, strict=True)
            if group
        ]
        for first, block in self._blocks() if wanted else ():
            with np.errstate(all="ignore"):  # properties that nobody wants may not fit
                matrix: NDArray[Any] = structured_to_unstructured(block, dtype)
            for picks, result in wanted:
                # The picks are in range. The default mode would check so through a buffer.
                matrix.take(picks, axis=1, out=result[first : first + len(block)], mode="clip")
        return [torch.from_numpy(result) for result in results]

    def _blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yields runs of rows, each with the number of its first."""
        step = max(1, _BLOCK_BYTES // self._row.itemsize)
        for first in range(0, self.rows, step):
            if not isinstance(self._source, tuple):
                yield first, self._source[first : first + step]
                continue
            file, start = self._source
            file.seek(start + first * self._row.itemsize)
            count = min(step, self.rows - first)
            yield first, np.frombuffer(file.read(count * self._row.itemsize), self._row, count)


class Ply(NamedTuple):
    tables: dict[str, Table]
    comments: list[str]
    other_elements: list[str]
    """The names of those that have rows, and were not asked for."""


class _Element(NamedTuple):
    """An element as the header declares it."""

    name: str
    rows: int
    properties: dict[str, str | None]  # type codes; None for a list


def _read_header(file: BinaryIO) -> tuple[str, list[_Element], list[str]]:
    """Returns the encoding, the elements and the comments, and leaves the file at the first row."""
    first_line = file.readline(16).removeprefix(_BYTE_ORDER_MARK).strip()
    if first_line.startswith(b"ply\r"):
        raise ValueError("its lines end in bare carriage returns, which PLY readers do not take")
    if first_line != b"ply":
        raise ValueError("not a PLY file: it does not start with 'ply'")
    encoding, elements, comments = None, list[_Element](), list[str]()
    while (line := file.readline(_MAX_HEADER)) and file.tell() <= _MAX_HEADER:
        match line.decode("latin-1").split():
            case [] | ["obj_info", *_]:
                pass
            case ["comment", *words]:
                comments.append(" ".join(words))
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, rows] if (
                rows.isascii() and rows.isdigit() and len(rows) <= _MAX_DIGITS
            ):
                elements.append(_Element(name, int(rows), {}))
            case ["property", *kind, name] if (
                elements
                and name not in elements[-1].properties
                and (kind[:1] == ["list"] or (len(kind) == 1 and kind[0] in _TYPES))
            ):
                elements[-1].properties[name] = _TYPES.get(kind[0])
            case ["end_header"] if encoding:
                return encoding, elements, comments
            case _:
                raise ValueError(f"cannot read this line of the header: {line.strip()[:60]!r}")
    raise ValueError(f"the header is cut off, or longer than {_MAX_HEADER} bytes")


def _read_text(file: BinaryIO, element: _Element, row: np.dtype[Any]) -> NDArray[Any]:
    lines: list[bytes] = []
    while len(lines) < element.rows and (line := file.readline(_MAX_LINE + 1)):
        if len(line) > _MAX_LINE:
            raise ValueError(f"a '{element.name}' row is longer than the limit of 1 MiB")
        if line.strip():
            lines.append(line)
    if len(lines) < element.rows:
        raise ValueError(f"cut off after {len(lines)} of {element.rows} '{element.name}' rows")
    try:
        return np.loadtxt(io.BytesIO(b"".join(lines)), row, comments=None, ndmin=1)
    except ValueError as error:
        raise ValueError(f"a '{element.name}' row is damaged: {error}") from None


def read_ply(file: BinaryIO, names: Collection[str]) -> Ply:
    """The tables of those named elements that the file has. Whatever follows them is not read."""
    encoding, elements, comments = _read_header(file)
    others = [element.name for element in elements if element.rows and element.name not in names]
    while elements and elements[-1].name not in names:
        elements.pop()
    start = file.tell()
    size = file.seek(0, io.SEEK_END)
    file.seek(start)
    tables = {}
    for element in elements:
        types = {n: _BYTE_ORDERS[encoding] + code for n, code in element.properties.items() if code}
        if element.rows and len(types) < len(element.properties):
            raise ValueError(
                f"element '{element.name}' has a list property, which Gaussians do not"
            )
        row = np.dtype(list(types.items()))
        if not element.rows or not types:
            table = Table(row, 0, np.empty(0, row))
        elif encoding == "ascii":
            require_count(element.rows)
            table = Table(row, element.rows, _read_text(file, element, row))
        elif (present := (size - file.tell()) // row.itemsize) < element.rows:
            raise ValueError(f"cut off after {present} of {element.rows} '{element.name}' rows")
        else:
            require_count(element.rows)
            table = Table(row, element.rows, (file, file.tell()))
            file.seek(element.rows * row.itemsize, io.SEEK_CUR)
        tables[element.name] = table
    return Ply({name: tables[name] for name in tables if name in names}, comments, others)


def write_header(file: BinaryIO, elements: Mapping[str, Layout], comments: Sequence[str]) -> None:
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {text}" for text in comments)]
    for element, layout in elements.items():
        lines.append(f"element {element} {layout.rows}")
        lines += [f"property {layout.type_name} {name}" for name in layout.properties]
    file.write("\n".join([*lines, "end_header", ""]).encode())


def write_rows(file: BinaryIO, rows: Tensor, code: str) -> None:
    """Writes a tensor in the NumPy type `code`, such as "<f4"."""
    file.write(np.ascontiguousarray(rows.numpy(), code).data)
