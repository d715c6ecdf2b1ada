"""A tile's points on disk, sorted into square cells, so that any part of it can be read alone.

From here on, lengths are in voxels. The cells lie on one grid that starts at the CRS's origin, and
only those with points exist, so a stray point far away costs one more cell.
"""

import math
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._runtime import FileError
from .classes import CODES, NOISE
from .las import LasFile, fields_of
from .signals import Levels

CELL = 64  # the side of a cell
MOST_IN_A_CELL = 16 * CELL**2  # points that are looked at together; this bounds the memory
_FARTHEST = 2**29 * CELL  # so that two cells' numbers fit in one int64
_RELIEF = 4096  # a point farther than this above or below the rest is brought in to it
_POINT = np.dtype(
    [
        ("xyz", "f4", 3),  # x and y count from the cell's corner
        ("intensity", "u2"),
        ("colour", "u2", 3),
        ("return_number", "u1"),
        ("returns", "u1"),
        ("code", "u1"),
        ("padding", "u1"),
    ]
)
Cell = tuple[int, int]


class Points(NamedTuple):
    xyz: Tensor
    """[N, 3] in voxels, from a place nearby."""
    signals: Tensor
    """[N, signals.WIDTH]"""
    codes: Tensor
    """[N] the classes that the file gives."""


class Run(NamedTuple):
    """Points of one cell that follow each other in the tile's spool."""

    cell: Cell
    first: int
    size: int


def shares_for(runs: Iterable[Run]) -> int:
    """Into how many interleaved shares to deal these points, so that none crowds a cell."""
    sizes: Counter[Cell] = Counter()
    for run in runs:
        sizes[run.cell] += run.size
    return math.ceil(max(sizes.values()) / MOST_IN_A_CELL)


class Scratch:
    """Arrays in a temporary file, which has no name and so cannot outlive the process."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file: Any = file
        self._size = 0

    def reserve(self, count: int, dtype: Any) -> "Column":
        column = Column(self._file, self._size, np.dtype(dtype))
        self._size += count * column.dtype.itemsize
        return column


class Column(NamedTuple):
    """An array in a `Scratch`. It is not mapped, since mapped pages count as a process's memory."""

    file: Any
    start: int
    dtype: np.dtype

    def read(self, first: int, count: int) -> np.ndarray:
        values = np.zeros(count, self.dtype)
        self.file.seek(self.start + first * self.dtype.itemsize)
        self.file.readinto(values.view(np.uint8))
        return values

    def write(self, first: int, values: np.ndarray) -> None:
        try:
            self.file.seek(self.start + first * self.dtype.itemsize)
            rest = np.ascontiguousarray(values, self.dtype).view(np.uint8)
            while len(rest):
                rest = rest[self.file.write(rest) :]
        except OSError as error:
            reason = f"{error.strerror}; TMPDIR names another folder for temporary files"
            raise OSError(error.errno, reason, tempfile.gettempdir()) from None


@contextmanager
def scratch_file() -> Iterator[Scratch]:
    with tempfile.TemporaryFile(buffering=0) as file:
        yield Scratch(file)


class Tile:
    """A file's points, less its noise and its withheld points, which nothing here looks at."""

    def __init__(self, file: LasFile, voxels_per_unit: np.ndarray, scratch: Scratch) -> None:
        self.file, self.scratch = file, scratch
        self.levels = Levels()
        self.runs: dict[Cell, list[Run]] = defaultdict(list)
        self.class_counts = np.zeros(CODES, np.int64)
        self.size = 0
        self._checksum = 0
        self._scales = file.header["scales"] * voxels_per_unit
        self._offsets = file.header["offsets"] * voxels_per_unit
        self._points = scratch.reserve(file.count, _POINT)
        self._places = scratch.reserve(file.count, np.int32)  # of each point in its chunk
        self._chunks: list[tuple[int, int]] = []  # each one's first point here, and how many
        for rows in file.chunks():
            self._add(rows)
        self.runs = dict(self.runs)

    def _add(self, rows: np.ndarray) -> None:
        fields = fields_of(rows, self.file.point_format)
        codes = np.asarray(fields["classification"])
        places = np.flatnonzero(~(np.isin(codes, NOISE) | np.asarray(fields["withheld"], bool)))
        self._chunks.append((self.size, len(places)))
        if not len(places):
            return
        points = np.zeros(len(rows), _POINT)
        cells = []
        for axis, name in enumerate("XYZ"):
            along = fields[name] * self._scales[axis] + self._offsets[axis]
            if not -_FARTHEST < along.min() <= along.max() < _FARTHEST:
                raise FileError(self.file.path, f"its {name.lower()} is too large to be on a map")
            if name != "Z":
                cell = np.floor(along / CELL)
                along -= cell * CELL
                cells.append(cell.astype(np.int64)[places])
            points["xyz"][:, axis] = along
        points["intensity"], points["code"] = fields["intensity"], codes
        points["return_number"] = fields["return_number"]
        points["returns"] = fields["number_of_returns"]
        if "red" in self.file.point_format.dimension_names:
            for channel, name in enumerate(("red", "green", "blue")):
                points["colour"][:, channel] = fields[name]

        column, row = cells
        keys = (column - column.min()) * (np.ptp(row) + 1) + (row - row.min())
        keys = keys.astype(np.min_scalar_type(keys.max()))  # NumPy sorts 16 bits in linear time
        order = keys.argsort(kind="stable")
        places = places[order]
        points = points.take(places)
        starts = np.r_[0, np.flatnonzero(np.diff(keys[order])) + 1]
        for start, size in zip(starts.tolist(), np.diff(starts, append=len(order)), strict=True):
            key = int(column[order[start]]), int(row[order[start]])
            self.runs[key].append(Run(key, self.size + start, int(size)))
        self._points.write(self.size, points)
        self._places.write(self.size, places)
        self.levels.add(points)
        self.class_counts += np.bincount(points["code"], minlength=CODES)
        self._checksum = zlib.crc32(points.view(np.uint8).data, self._checksum)
        self.size += len(points)

    @property
    def fingerprint(self) -> str:
        """The same for the same points and classes, whatever the file's name or compression."""
        return f"{self.size}-{self._checksum:08x}"

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each of the file's chunks: its first point here, and its points' places in it."""
        for first, count in self._chunks:
            yield first, self._places.read(first, count)

    def all_runs(self) -> Iterator[Run]:
        return (run for runs in self.runs.values() for run in runs)

    def runs_in(self, corner: Cell, side: int) -> list[Run]:
        """Those of a square of `side` cells."""
        cells = ((corner[0] + x, corner[1] + y) for x in range(side) for y in range(side))
        return [run for cell in cells for run in self.runs.get(cell, ())]

    def stored(self, run: Run) -> np.ndarray:
        """A run's points on the host, with the fields "xyz", from its cell's corner, and "code"."""
        return self._points.read(run.first, run.size)

    def load(
        self,
        runs: Sequence[Run],
        *,
        origin: Cell,
        signals: Collection[str],
        device: torch.device,
        share: slice = slice(None),
    ) -> Points:
        """The `share` of each run's points, with x and y counted from the corner of `origin`."""
        parts = []
        for run in runs:
            part = np.ascontiguousarray(self.stored(run)[share])
            for axis in range(2):
                part["xyz"][:, axis] += (run.cell[axis] - origin[axis]) * CELL
            parts.append(part.view(np.uint8))
        # The fields are taken apart on the device, as _POINT lays them out.
        packed = torch.from_numpy(np.concatenate(parts)).view(-1, _POINT.itemsize).to(device)
        xyz = packed.view(torch.float32)[:, :3].clone()
        xyz[:, 2] = (xyz[:, 2] - xyz[::16, 2].median().floor()).clamp(-_RELIEF, _RELIEF)
        words = packed.view(torch.int16)[:, 6:10].int() & 0xFFFF
        return_number, returns, codes = packed[:, 20:23].long().unbind(1)
        scaled = self.levels.scaled(
            signals,
            intensity=words[:, 0],
            colour=words[:, 1:],
            return_number=return_number,
            returns=returns,
        )
        return Points(xyz, scaled, codes)
