"""From the paths that a user gives to files whose headers and units have been checked."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._runtime import FileError, Ranks, as_path, require_choice, require_iterable
from .las import LasFile
from .settings import METRES_IN
from .spool import Scratch, Tile
from .units import metres_per_unit

PathName = str | os.PathLike[str]
ENDINGS = (".las", ".laz")


class Source(NamedTuple):
    file: LasFile
    metres_per_unit: np.ndarray

    def read(self, voxel: float, scratch: Scratch) -> Tile:
        return Tile(self.file, self.metres_per_unit / voxel, scratch)


def _tiles_in(folder: Path) -> list[Path]:
    """Hidden files are left out, such as those that macOS puts beside each file on a share."""
    paths = [path for path in folder.iterdir() if path.suffix.lower() in ENDINGS]
    if tiles := sorted(path for path in paths if not path.name.startswith(".")):
        return tiles
    raise FileError(folder, "it holds no .las or .laz file")


def tile_paths(tiles: PathName | Iterable[PathName]) -> list[Path]:
    """Each file once, with folders replaced by the tiles in them."""
    if isinstance(tiles, (str, os.PathLike)):
        tiles = [tiles]
    require_iterable("tiles", tiles, "paths")
    paths: dict[str, Path] = {}
    for given in (as_path("tiles", tile) for tile in tiles):
        for path in _tiles_in(given) if given.is_dir() else [given]:
            paths.setdefault(os.path.realpath(path), path)
    if not paths:
        raise ValueError("tiles: expected at least one")
    return list(paths.values())


def open_all(tiles: PathName | Iterable[PathName], unit: str | None) -> list[Source]:
    """Checks every file before any is worked on, so that a bad one does not end a long job."""
    if unit is not None:
        require_choice("unit", unit, *METRES_IN)
    files = [LasFile(path) for path in tile_paths(tiles)]
    return [Source(file, metres_per_unit(file, unit)) for file in files]


def check(tiles: PathName | Iterable[PathName], *, unit: str | None = None) -> None:
    """Raises what `label` would for the tiles' headers, sizes and units. It reads no points."""
    open_all(tiles, unit)


def own_share(sources: Sequence[Source], ranks: Ranks) -> list[int]:
    """The numbers of this process's tiles. The largest go first, each to the least busy."""
    ranks.require_same(tiles=[(source.file.path.name, source.file.count) for source in sources])
    loads, own = [0] * ranks.count, []
    for number in sorted(range(len(sources)), key=lambda number: -sources[number].file.count):
        rank = loads.index(min(loads))
        loads[rank] += sources[number].file.count
        if rank == ranks.rank:
            own.append(number)
    return sorted(own)
