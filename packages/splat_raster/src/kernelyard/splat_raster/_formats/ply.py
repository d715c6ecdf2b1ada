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

_MAX_HEADER = _MAX_LINE = 2**20
_BLOCK_BYTES = 2**20  # a block stays in the cache while its columns are sorted out
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    name: code
    for code, names in {
        "i1": "char int8",
        "u1": "uchar uint8",
        "i2": "short int16",
        "u2": "ushort uint16",
        "i4": "int int32",
        "u4": "uint uint32",
        "f4": "float float32",
        "f8": "double float64",
    }.items()
    for name in names.split()
}


class Table:
    """An element's rows: in memory, or from an offset of a file that stays open."""

    def __init__(self, row: np.dtype[Any], rows: int, source: NDArray[Any] | tuple[BinaryIO, int]):
        self.names: tuple[str, ...] = row.names or ()
        self.rows, self._row, self._source = rows, row, source

    def columns(self, *groups: Sequence[str], dtype: type = np.float32) -> list[Tensor]:
        """[rows, len(group)] for each group of properties, in one pass."""
        if missing := [name for group in groups for name in group if name not in self.names]:
            raise ValueError(f"it has no {', '.join(missing[:8])}")
        results: list[NDArray[Any]] = [np.empty((self.rows, len(g)), dtype) for g in groups]
        places = {name: place for place, name in enumerate(self.names)}
        wanted = [
            (np.array([places[n] for n in g]), x) for g, x in zip(groups, results, strict=True) if g
        ]
        for first, block in self._blocks() if wanted else ():
            with np.errstate(all="ignore"):  # properties that nobody wants may not fit
                matrix: NDArray[Any] = structured_to_unstructured(block, dtype)
            for picks, result in wanted:
                matrix.take(picks, 1, result[first : first + len(block)], "clip")
        return [torch.from_numpy(result) for result in results]

    def _blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        step = max(1, _BLOCK_BYTES // self._row.itemsize)
        for first in range(0, self.rows, step):
            if not isinstance(self._source, tuple):
                yield first, self._source[first : first + step]
                continue
            file, start = self._source
            file.seek(start + first * self._row.itemsize)
            count = min(step, self.rows - first)
            yield first, np.frombuffer(file.read(count * self._row.itemsize), self._row, count)


class _Element(NamedTuple):
    name: str
    rows: int
    properties: dict[str, str | None]  # type codes; None for a list


def _read_header(file: BinaryIO) -> tuple[str, list[_Element]]:
    if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip() != b"ply":
        raise ValueError("not a PLY file: it does not start with 'ply'")
    encoding, elements = None, list[_Element]()
    while (line := file.readline(_MAX_HEADER)) and file.tell() <= _MAX_HEADER:
        match line.decode("latin-1").split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _ORDERS:
                encoding = name
            case ["element", name, rows] if rows.isascii() and rows.isdigit() and len(rows) < 20:
                elements.append(_Element(name, int(rows), {}))
            case ["property", *kind, name] if (
                elements
                and name not in elements[-1].properties
                and (kind[:1] == ["list"] or (len(kind) == 1 and kind[0] in _TYPES))
            ):
                elements[-1].properties[name] = _TYPES.get(kind[0])
            case ["end_header"] if encoding:
                return encoding, elements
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


def read_tables(file: BinaryIO, names: Collection[str]) -> dict[str, Table]:
    """Those of the named elements that the file has. Whatever follows the last is not read."""
    encoding, elements = _read_header(file)
    while elements and elements[-1].name not in names:
        elements.pop()
    start, size, tables = file.tell(), file.seek(0, io.SEEK_END), {}
    file.seek(start)
    for element in elements:
        types = {n: _ORDERS[encoding] + code for n, code in element.properties.items() if code}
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
    return {name: table for name, table in tables.items() if name in names}


def write_header(file: BinaryIO, elements: Mapping[str, tuple[int, str, Sequence[str]]]) -> None:
    """Each element has its number of rows, one type, and its properties' names."""
    lines = ["ply", "format binary_little_endian 1.0"]
    for element, (rows, kind, names) in elements.items():
        lines += [f"element {element} {rows}", *(f"property {kind} {name}" for name in names)]
    file.write("\n".join([*lines, "end_header", ""]).encode())


def write_rows(file: BinaryIO, rows: Tensor, code: str) -> None:
    file.write(np.ascontiguousarray(rows.numpy(), code).data)
