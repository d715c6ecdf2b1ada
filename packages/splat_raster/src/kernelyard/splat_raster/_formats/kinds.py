"""Which format a file has, or is to get."""

from collections.abc import Callable
from typing import BinaryIO

from . import compressed_ply, plain_ply, splat, spz
from .ply import read_tables
from .stored import Stored

Writer = Callable[[BinaryIO, Stored], None]
_WRITERS: dict[str, Writer] = {
    ".compressed.ply": compressed_ply.write,
    ".ply": plain_ply.write,
    ".splat": splat.write,
    ".spz": spz.write,
}


def writer_for(name: str) -> Writer:
    for ending, write in _WRITERS.items():
        if name.lower().endswith(ending):
            return write
    raise ValueError(f"{name}: expected a name that ends in {', '.join(_WRITERS)}")


def read(file: BinaryIO, name: str) -> Stored:
    """By its content. A `.splat` has no header, so that goes by its name."""
    start = file.read(8)
    file.seek(0)
    if name.lower().endswith(".splat") and not start.startswith((b"ply\n", b"ply\r\n")):
        return splat.read(file)
    if start.startswith((spz.MAGIC, spz.GZIP_MAGIC)):
        return spz.read(file)
    if name.lower().endswith(".spz") and not start.startswith(b"ply"):
        raise ValueError("not an .spz file: it starts with neither gzip's mark nor 'NGSP'")
    tables = read_tables(file, ("chunk", "vertex", "sh"))
    if "vertex" not in tables:
        raise ValueError("not a file of Gaussians: it has no 'vertex' element")
    if "chunk" in tables:
        return compressed_ply.read(tables["chunk"], tables["vertex"], tables.get("sh"))
    return plain_ply.read(tables["vertex"])
