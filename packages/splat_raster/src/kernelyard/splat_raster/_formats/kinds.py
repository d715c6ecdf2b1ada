"""The table of scene formats, and reading or writing a file through it."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .._runtime import blaming, preparing, publishing, replacing, require_writable, some_of
from . import checkpoint, compressed_ply, gltf, plain_ply, sog_files, splat, spz
from .marks import Marks, from_comments
from .ply import read_ply
from .source import Source
from .stored import Loaded, Stored


class Format(NamedTuple):
    """One kind of scene file."""

    name: str
    sniff: Callable[[Source], bool]
    """Whether to read a file as this format. It may move the file's position."""
    read: Callable[[Source], Stored]
    """It raises ValueError for a file that is damaged."""
    endings: tuple[str, ...] = ()
    """Of the names that it is written under, in lower case. A format that is only read has none."""
    write: Callable[[BinaryIO, Stored], None] | None = None
    marks: Collection[str] = Marks._fields
    """The names of those that it can hold."""


def _is_ply(source: Source) -> bool:
    return source.start.startswith(b"ply")


def _is_splat(source: Source) -> bool:
    """A `.splat` has no header, so it goes by its name, unless it is plainly a misnamed PLY."""
    return source.name.endswith(".splat") and not source.start.startswith((b"ply\n", b"ply\r\n"))


def _is_spz(source: Source) -> bool:
    return source.start.startswith((spz.MAGIC, spz.GZIP_MAGIC))


def _read_ply(source: Source) -> Stored:
    """Reads a PLY of either kind: only its elements tell which it is."""
    tables, comments, other_elements = read_ply(source.file, ("chunk", "vertex", "sh"))
    if "vertex" not in tables:
        raise ValueError("not a file of Gaussians: it has no 'vertex' element")
    marks = from_comments(comments)
    if "chunk" in tables:
        scene = compressed_ply.read(tables["chunk"], tables["vertex"], tables.get("sh"), marks)
    else:
        scene = plain_ply.read(tables["vertex"], marks)
    if scene.marks.origin != marks.origin:
        source.note(f"float32 cannot hold its positions, so their origin is {scene.marks.origin}")
    unread = [name for table in tables.values() for name in table.unread()]
    if dropped := [name for name in unread if name not in plain_ply.NORMALS]:
        source.note(f"these properties are not read: {', '.join(dropped):.400}")
    if other_elements:
        source.note(f"these elements are not read: {some_of(other_elements)}")
    return scene


_PLY = Format("PLY", _is_ply, _read_ply, (".ply",), plain_ply.write)
_SPZ = Format("SPZ", _is_spz, spz.read, (".spz",), spz.write_version_3, marks=["antialiased"])
_UNZIPPED_SOG = Format(
    "SOG",
    sog_files.is_unzipped,
    sog_files.read_unzipped,
    (f"/{sog_files.META}",),
    sog_files.write_unzipped,
)

# The first match counts. The first bytes of a `.splat` are a coordinate, which can look like any
# format's mark, so it is sniffed first. ".compressed.ply" comes before ".ply", which also fits it.
FORMATS = (
    Format("splat", _is_splat, splat.read, (".splat",), splat.write, marks=[]),
    Format("PLY", _is_ply, _read_ply, (".compressed.ply",), compressed_ply.write),
    _PLY,
    _SPZ,
    Format("SOG", sog_files.is_zipped, sog_files.read_zipped, (".sog",), sog_files.write_zipped),
    _UNZIPPED_SOG,
    Format("glTF", gltf.is_gltf, gltf.read, (".glb",), gltf.write_glb),
    Format("glTF", gltf.is_gltf, gltf.read, (".gltf",), gltf.write_text),
    Format("checkpoint", checkpoint.is_checkpoint, checkpoint.read),
)
# What to say of a file that no format takes, by its name's ending.
_NOT_AS_NAMED = {
    ".spz": "not an .spz file: it starts with neither gzip's mark nor 'NGSP'",
    ".sog": "not a SOG scene: it is no zip with a meta.json",
    ".glb": "not a .glb file: it does not start with 'glTF'",
    ".json": "not a scene: the only JSON files that are read are SOG's meta.json and .gltf",
}


def format_named(name: str) -> Format:
    """The format to write a file of this name in."""
    for candidate in FORMATS:
        if f"/{Path(name).name.lower()}".endswith(candidate.endings):
            return candidate
    endings = sorted(ending for candidate in FORMATS for ending in candidate.endings)
    raise ValueError(f"{name}: expected a name that ends in {', '.join(endings)}")


def is_several_files(path: Path) -> bool:
    """Whether writing a scene there puts pictures beside it."""
    return format_named(str(path)) is _UNZIPPED_SOG


def _format_of(source: Source) -> Format:
    for candidate in FORMATS:
        matches = candidate.sniff(source)
        source.file.seek(0)
        if matches:
            return candidate
    if fault := _NOT_AS_NAMED.get(source.path.suffix.lower()):
        raise ValueError(fault)
    return _PLY  # its reader allows a byte order mark before "ply", and names what is wrong


def read_scene(path: Path, *, spz_axes: str | None = None) -> Loaded:
    """Reads a file as what it holds, even if its name says otherwise."""
    with path.open("rb") as file, blaming(path):
        source = Source(path, file, spz_axes=spz_axes)
        found = _format_of(source)
        if spz_axes and found is not _SPZ:
            source.note(f"it is no .spz, so the axes {spz_axes} are not applied")
        return Loaded(found.read(source), found.name, source.files)


@contextmanager
def _replacing_all(path: Path) -> Iterator[Path]:
    """As `replacing`, with any files that are written beside that one. It is renamed last."""
    with preparing(path) as folder:
        yield folder / path.name
        files = sorted(folder.iterdir(), key=lambda file: file.name == path.name)
        for file in files:
            require_writable(path.with_name(file.name))
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        with publishing(path):
            for file in files:
                file.replace(path.with_name(file.name))


def write_scene(path: Path, scene: Stored, *, spz_version: int) -> None:
    chosen = format_named(str(path))
    write = spz.write_version_4 if chosen is _SPZ and spz_version == 4 else chosen.write
    assert write is not None
    for loss in scene.marks.losses(held=chosen.marks):
        warnings.warn(f"{path.name} cannot hold {loss}", stacklevel=3)
    staging = _replacing_all if chosen is _UNZIPPED_SOG else replacing
    with staging(path) as unfinished, unfinished.open("wb") as file:
        write(file, scene)
