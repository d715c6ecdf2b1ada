"""The PLY container: a header, then a table for each element."""

import io
import os
from collections.abc import Collection
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

Table = NDArray[Any]  # a structured array

_MAX_HEADER = 2**20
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


def _read_text(file: BinaryIO, element: _Element, row: np.dtype[Any]) -> Table:
    lines: list[bytes] = []
    while len(lines) < element.rows and (line := file.readline()):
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
    size, tables = os.fstat(file.fileno()).st_size, {}
    for element in elements:
        types = {n: _ORDERS[encoding] + code for n, code in element.properties.items() if code}
        if element.rows and len(types) < len(element.properties):
            raise ValueError(
                f"element '{element.name}' has a list property, which Gaussians do not"
            )
        row = np.dtype(list(types.items()))
        if not element.rows or not types:
            table = np.empty(0, row)
        elif encoding == "ascii":
            table = _read_text(file, element, row)
        elif (present := (size - file.tell()) // row.itemsize) < element.rows:
            raise ValueError(f"cut off after {present} of {element.rows} '{element.name}' rows")
        else:
            table = np.fromfile(file, row, element.rows)
        tables[element.name] = table
    return {name: table for name, table in tables.items() if name in names}
