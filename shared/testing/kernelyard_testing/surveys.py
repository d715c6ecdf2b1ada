"""Small LiDAR surveys, and a model that has learnt them."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

GROUND, TREE, BUILDING = 2, 5, 6
CORNER = np.array([770_000.0, 6_277_000.0, 100.0])
FOOT = 0.3048


def require_extra():
    """Skips a module of tests unless the extra `lidar` is installed."""
    for library in ("laspy", "lazrs", "matplotlib", "pyproj", "tqdm"):
        pytest.importorskip(library)


def town(seed=0, side=12):
    """Flat roofs and round trees on a slope, as a dict of LAS's dimensions, in metres."""
    random = np.random.default_rng(seed)
    x, y = random.uniform(0, side, (2, 5 * side**2))
    is_roof = (x % 12 < 5) & (y % 12 < 6)
    is_tree = (np.hypot(x % 12 - 8.5, y % 12 - 8) < 3) & (random.random(len(x)) < 0.8)
    is_roof[0] = False  # the smallest town has some ground too
    z = 0.03 * x + 4 * is_roof + is_tree * random.uniform(2, 8, len(x))
    return {
        **dict(zip("xyz", (np.stack([x, y, z], 1) + CORNER).T, strict=True)),
        "classification": np.select([is_roof, is_tree], [BUILDING, TREE], GROUND),
        "intensity": random.integers(2000, 30000, len(x)) + 15000 * is_roof,
        "return_number": np.ones(len(x), int),
        "number_of_returns": 1 + is_tree,
    }


def as_las(points, *, point_format=6, version=None, crs="EPSG:2154", step=0.001):
    import laspy
    import pyproj

    las = laspy.create(point_format=point_format, file_version=version)
    las.header.scales = np.broadcast_to(step, 3).copy()
    las.header.offsets = [np.floor(np.mean(points[axis])) for axis in "xyz"]
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    for name, values in points.items():
        setattr(las, name, values)
    return las


def save(points, path, **options):
    as_las(points, **options).write(path)
    return path


@functools.cache
def town_model():
    from kernelyard.pointops_rpe import lidar

    with tempfile.TemporaryDirectory() as folder:
        return lidar.train(save(town(), Path(folder, "town.las")), steps=40, batch=1, device="cpu")


def labelled(tile, **options):
    """The tile's copy by `town_model`, as laspy reads it."""
    import laspy

    from kernelyard.pointops_rpe import lidar

    options = {"device": "cpu", "output": tile.parent / "labelled", **options}
    (copy,) = lidar.label(options.pop("model", None) or town_model(), tile, **options)
    return laspy.read(copy)
