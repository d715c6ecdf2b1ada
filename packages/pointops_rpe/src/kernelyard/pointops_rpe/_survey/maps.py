"""The picture: the first few tiles from above, by the model's classes and by their own."""

import math
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._runtime import Ranks, as_path, replacing, require_apart, require_libraries, require_writable
from .classes import CODES, IGNORED, name_of
from .opening import PathName
from .scores import Scores
from .spool import CELL, Column, Tile

_MOST_TILES = 4
_PIXELS = 1024  # the most along a side
_STRAY_SHARE = 0.005  # of the points, on each side, may lie off the map
_EMPTY, _NOT_SCORED = 0, 1  # in a map; a class is its code plus _FIRST_CLASS
_FIRST_CLASS = 2
_COLOURS = {
    1: "#9467bd",
    2: "#c9a66b",
    3: "#d4e88b",
    4: "#7fc45a",
    5: "#1f7a34",
    6: "#d6453d",
    9: "#3b8fd9",
}
_NOT_SCORED_COLOUR = "#dddddd"


def checked_picture(picture: PathName | None, *, inputs: Collection[Path]) -> Path | None:
    if picture is None:
        return None
    path = as_path("picture", picture)
    require_libraries("picture", "matplotlib", extra="lidar")
    require_apart(inputs=inputs, outputs=[path])
    require_writable(path, [".png"])
    return path


def _frame(tile: Tile) -> tuple[np.ndarray, int]:
    """The map's first cell, and a pixel's side in voxels. A stray point does not stretch it."""
    runs = list(tile.all_runs())
    cells, sizes = np.array([run.cell for run in runs]), np.array([run.size for run in runs])
    shares = np.array([_STRAY_SHARE, 1 - _STRAY_SHARE]) * tile.size
    ends = []
    for along in cells.T:
        order = along.argsort()
        ends.append(along[order][sizes[order].cumsum().searchsorted(shares)])
    first, last = np.transpose(ends)
    voxels = float((last - first).max() + 3) * CELL  # with a cell to spare on each side
    spacing = math.sqrt(len(tile.runs) * CELL**2 / tile.size)  # a finer map would be full of holes
    return first - 1, max(math.ceil(voxels / _PIXELS), min(round(spacing), 4), 1)


class Maps:
    """The class of the highest point in each pixel, by the model and by the file."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths[:_MOST_TILES]
        self._pixels = np.zeros((len(self._paths), _PIXELS, _PIXELS, 2), np.int32)

    def draw(
        self,
        number: int,
        tile: Tile,
        predictions: Column,
        *,
        truths: np.ndarray | None = None,
        founds: np.ndarray | None = None,
    ) -> None:
        """`truths` and `founds` [CODES] give the class that each counts as, on either side."""
        if number >= len(self._paths) or not tile.size:
            return
        corner, pixel_size = _frame(tile)
        heights = np.full(_PIXELS**2, -np.inf, np.float32)
        for run in tile.all_runs():
            points = tile.stored(run)
            found = predictions.read(run.first, run.size)["code"]
            xy = (points["xyz"][:, :2] + (run.cell - corner) * CELL) // pixel_size
            shown = np.flatnonzero(((xy >= 0) & (xy < _PIXELS)).all(1))
            pixels, z = xy[shown].astype(np.int64) @ [1, _PIXELS], points["xyz"][shown, 2]
            np.maximum.at(heights, pixels, z)
            is_top = z == heights[pixels]
            sides = (found, founds), (points["code"], truths)
            for side, (codes, table) in enumerate(sides):
                tops = codes[shown[is_top]].astype(np.int32)
                tops = tops if table is None else table[tops]
                values = np.where(tops == IGNORED, _NOT_SCORED, tops + _FIRST_CLASS)
                self._pixels[number].reshape(-1, 2)[pixels[is_top], side] = values

    def save(
        self, path: Path, ranks: Ranks, device: torch.device, scores: Scores | None = None
    ) -> None:
        """Gathers the processes' maps. The first process writes the picture."""
        pixels = torch.from_numpy(self._pixels).to(device)
        ranks.add_up([pixels])
        if ranks.rank > 0:
            return
        maps = zip(self._paths, pixels.cpu().numpy(), strict=True)
        figure = _figure([(tile.name, both) for tile, both in maps if both.any()], scores)
        with replacing(path) as unfinished, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # in a tile's name
            figure.savefig(unfinished, format="png")


def _figure(maps: Sequence[tuple[str, np.ndarray]], scores: Scores | None) -> Any:
    from matplotlib import colormaps
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    others = (_COLOURS.get(code) or colormaps["tab20b"](code * 7 % 20) for code in range(CODES))
    palette = np.array([to_rgb(colour) for colour in ("white", _NOT_SCORED_COLOUR, *others)])
    rows = max(len(maps) + bool(scores), 1)
    figure = Figure(figsize=(14, 6 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 2)
    for row, (name, both) in enumerate(maps):
        y, x = np.nonzero(both[..., 0])
        cropped = both[y.min() : y.max() + 1, x.min() : x.max() + 1]
        for side, whose in enumerate(("the model's", "the file's")):
            axes = figure.add_subplot(grid[row, side])
            axes.imshow(palette[cropped[..., side]], origin="lower", interpolation="nearest")
            readable = name.encode(errors="replace").decode()
            axes.set_title(f"{readable}\n{whose} classes", parse_math=False)
            axes.set_axis_off()
    values = sorted({int(value) for _, both in maps for value in np.unique(both)} - {_EMPTY})
    names = ["not scored" if x == _NOT_SCORED else name_of(x - _FIRST_CLASS) for x in values]
    patches = [Patch(color=palette[value]) for value in values]
    figure.legend(patches, names, loc="outside right upper")
    if scores:
        _draw_confusion(figure.add_subplot(grid[-1, :]), scores)
    return figure


def _draw_confusion(axes: Any, scores: Scores) -> None:
    counts = np.array(scores.confusion)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        share = shares[row, column]
        colour = "white" if share > 0.6 else "black"
        axes.text(column, row, f"{share:.1%}", ha="center", va="center", color=colour, size="small")
    axes.set_xticks(range(len(counts)), list(scores.classes))
    axes.set_yticks(range(len(counts)), list(map(name_of, scores.classes)))
    axes.set(xlabel="the model's class", ylabel="the files' class", title=f"mIoU {scores.miou:.3f}")
