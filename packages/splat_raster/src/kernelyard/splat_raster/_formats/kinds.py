"""The table of scene formats, and which of them a file has or is to get."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from . import compressed_ply, plain_ply, splat, spz
from .ply import read_tables
from .stored import Stored

_SNIFFED_BYTES = 8


class Format(NamedTuple):
    """One kind of scene file. `read` raises ValueError for a file that is damaged."""

    endings: tuple[str, ...]
    """Of the names that it is written under, in lower case."""
    sniff: Callable[[bytes, str], bool]
    """Whether to read a file as this format, given its first bytes and its name in lower case."""
    read: Callable[[BinaryIO], Stored]
    write: Callable[[BinaryIO, Stored], None]


def _is_ply(start: bytes, _name: str) -> bool:
    return start.startswith(b"ply")


def _is_splat(start: bytes, name: str) -> bool:
    """A `.splat` has no header, so it goes by its name, unless it is plainly a misnamed PLY."""
    return name.endswith(".splat") and not start.startswith((b"ply\n", b"ply\r\n"))


def _is_spz(start: bytes, _name: str) -> bool:
    return start.startswith((spz.MAGIC, spz.GZIP_MAGIC))


def _read_ply(file: BinaryIO) -> Stored:
    """Reads a PLY of either kind: only its elements tell which it is."""
    tables = read_tables(file, ("chunk", "vertex", "sh"))
    if "vertex" not in tables:
        raise ValueError("not a file of Gaussians: it has no 'vertex' element")
    if "chunk" in tables:
        return compressed_ply.read(tables["chunk"], tables["vertex"], tables.get("sh"))
    return plain_ply.read(tables["vertex"])


# The first match counts. The first bytes of a `.splat` are a coordinate, which can look like any
# format's mark, so it is sniffed first. ".compressed.ply" comes before ".ply", which also fits it.
FORMATS = (
    Format((".splat",), _is_splat, splat.read, splat.write),
    Format((".compressed.ply",), _is_ply, _read_ply, compressed_ply.write),
    Format((".ply",), _is_ply, _read_ply, plain_ply.write),
    Format((".spz",), _is_spz, spz.read, spz.write),
)


def format_named(name: str) -> Format:
    """The format to write a file of this name in."""
    for candidate in FORMATS:
        if name.lower().endswith(candidate.endings):
            return candidate
    endings = sorted(ending for candidate in FORMATS for ending in candidate.endings)
    raise ValueError(f"{name}: expected a name that ends in {', '.join(endings)}")


def read(file: BinaryIO, name: str) -> Stored:
    """Reads a file as what it holds, even if its name says otherwise."""
    start, name = file.read(_SNIFFED_BYTES), name.lower()
    file.seek(0)
    for candidate in FORMATS:
        if candidate.sniff(start, name):
            return candidate.read(file)
    if name.endswith(".spz"):
        raise ValueError("not an .spz file: it starts with neither gzip's mark nor 'NGSP'")
    return _read_ply(file)  # it allows a byte order mark before "ply", and names what is wrong
