"""A PLY of points to start from, as nerfstudio and laser scanners write them."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from .._formats.levels import white_of
from .._formats.ply import read_ply
from .._runtime import blaming
from .folders import Finder
from .shots import Survey

WITHOUT_POINTS = "so training guesses its first points from the pictures"  # ends a warning
_USUAL_NAMES = ("points3D.ply", "sparse_pc.ply")
_CHANNEL_NAMES: Sequence[Sequence[str]] = (
    ("red", "green", "blue"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ("r", "g", "b"),
)


def as_colours(levels: Tensor, *, are_whole: bool) -> Tensor:
    """Brings levels to float32 in 0..1. `are_whole` is as for `white_of`."""
    levels = levels.float().nan_to_num(0, posinf=0).clamp(min=0)
    return (levels / white_of(levels, are_whole=are_whole)).clamp(max=1)


def read_points(file: Path) -> tuple[Tensor | None, Tensor | None]:
    """The points of a PLY in float64, and their colours in 0..1 if it has any."""
    if not file.is_file():
        warnings.warn(f"{file} is missing, {WITHOUT_POINTS}", stacklevel=2)
        return None, None
    with file.open("rb") as stream, blaming(file.name):
        if not (table := read_ply(stream, ["vertex"]).tables.get("vertex")):
            raise ValueError("it has no 'vertex' element")
        channels = next((names for names in _CHANNEL_NAMES if names[0] in table.names), ())
        points, levels = table.columns(["x", "y", "z"], channels, dtype=np.float64)
    if not levels.numel():
        return points, None
    return points, as_colours(levels, are_whole=table.type_of(channels[0]).kind != "f")


def with_points_beside(found: Survey, folders: Sequence[Path]) -> Survey:
    """People with known poses and a scanned cloud leave the capture's own points empty."""
    if found.points is not None:
        return found
    finder = Finder()
    places = (finder.respelled(folder / name) for folder in folders for name in _USUAL_NAMES)
    if not (cloud := next((place for place in places if place.is_file()), None)):
        return found
    with blaming(cloud.parent):
        points, colors = read_points(cloud)
    sources = [*found.sources, cloud]
    return found._replace(
        points=points, colors=colors, sources=sources, points_unread_by_format_1=True
    )
