"""`kernelyard-points` on real surveys: how well it labels, and how fast. It needs `[lidar]`."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from ..harness import Row, default_device, shared_file

_DATA = "data/pointops_rpe"
_CORNERS = [f"{x}_{y}" for x in (77050, 77055, 77060) for y in (627755, 627760)]
HELD_OUT_TILE = 3
_OTHER_SITE = "surveys/St_Barth_RGAF09_UTM20N_IGN_1988_SB_subset_100m.laz"
_CLASSES = range(1, 7)
_FOOT = 0.3048
_CRS_IN_FEET = "EPSG:2222"  # any would do, since only its unit is read
CPU_SETTINGS = {"steps": 1100, "batch": 1}
LARGE_POINTS = 30_000_000


def tiles() -> list[Path]:
    return [shared_file(f"{_DATA}/lidarhd/test_data_{each}_LA93_IGN69.laz") for each in _CORNERS]


def trained(**settings: Any) -> tuple[Any, float]:
    """A model of all tiles but the held-out one, and the seconds that it took from their files."""
    from kernelyard.pointops_rpe import lidar

    known = tiles()
    del known[HELD_OUT_TILE]
    start = time.perf_counter()
    return lidar.train(known, **settings), time.perf_counter() - start


def _as_others_would_have_it(tile: Path, folder: Path) -> dict[str, Path]:
    import laspy
    import pyproj

    las = laspy.read(tile)
    in_feet = laspy.create(point_format=las.point_format.id)
    in_feet.header.add_crs(pyproj.CRS(_CRS_IN_FEET))
    in_feet.header.offsets = np.floor(las.header.mins / _FOOT)
    in_feet.xyz = las.xyz / _FOOT  # rounded anew, to hundredths of a foot
    for name in set(las.point_format.dimension_names) - set("XYZ"):
        in_feet[name] = las[name]
    in_feet.write(folder / "feet.laz")
    intensity = np.array(las.intensity)
    las.intensity = np.rint(intensity * (255 / intensity.max()))
    las.write(folder / "scaled.laz")
    las.intensity = intensity >> 8
    las.write(folder / "cut.laz")
    return {
        "in feet": folder / "feet.laz",
        "intensity scaled to 8 bits": folder / "scaled.laz",
        "intensity cut to its top 8 bits": folder / "cut.laz",
    }


def score_rows(model: Any) -> Iterator[Row]:
    import laspy

    from kernelyard.pointops_rpe import lidar

    def figures(scores: Any) -> list[str]:
        found = (scores.classes.get(code) for code in _CLASSES)
        ious = [f"{each['iou']:.3f}" if each and each["points"] else "-" for each in found]
        return [f"{scores.miou:.3f}", *ious]

    yield ["tile", "mIoU", *(f"IoU {code}" for code in _CLASSES), "same labels"]
    held_out, first = tiles()[HELD_OUT_TILE], None
    with TemporaryDirectory() as folder:
        forms = {"held out": held_out} | _as_others_would_have_it(held_out, Path(folder))
        for name, tile in forms.items():
            (copy,) = lidar.label(model, tile, Path(folder, "labelled.laz"))
            labels = laspy.read(copy).classification
            first = labels if first is None else first
            yield [name, *figures(lidar.evaluate(model, tile)), f"{np.mean(labels == first):.1%}"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no CRS")
        scores = lidar.evaluate(model, shared_file(f"{_DATA}/{_OTHER_SITE}"), ignore=[1])
    yield ["St Barth, class 1 ignored", *figures(scores), "-"]


def scores_table() -> Iterator[Row]:
    device = default_device()
    model, seconds = trained(**CPU_SETTINGS if device.type == "cpu" else {})
    heading, *rows = score_rows(model)
    yield [*heading, "s of training"]
    yield from ([*row, f"{seconds:.0f}"] for row in rows)


def write_large_tile(path: Path, points: int) -> None:
    """Copies of the six tiles side by side, each mirrored so that it continues its neighbours."""
    import laspy

    parts = [laspy.read(tile) for tile in tiles()]
    header = parts[0].header
    for part in parts:
        part.change_scaling(header.scales, header.offsets)
    town = np.concatenate([part.points.array for part in parts])
    copies = math.ceil(points / len(town))
    with laspy.open(path, "w", header=header) as writer:
        for number in range(copies):
            copy = town.copy()
            for axis, place in zip("YX", divmod(number, math.isqrt(copies)), strict=True):
                least, most = town[axis].min(), town[axis].max()
                along = most - town[axis] if place % 2 else town[axis] - least
                copy[axis] = least + place * (most - least) + along
            writer.write_points(laspy.PackedPointRecord(copy, header.point_format))


def _gpu_bytes_in_use() -> int:
    free, total = torch.cuda.mem_get_info() if torch.cuda.is_available() else (0, 0)
    return total - free


def _run_command(*arguments: object) -> tuple[float, int, int]:
    """In a new process: the seconds, its peak memory, and then the GPU's, all processes counted."""
    from kernelyard.pointops_rpe.__main__ import main

    start = time.perf_counter()
    if main(list(map(str, arguments))):
        raise RuntimeError("the command failed")
    seconds = time.perf_counter() - start
    given_back = torch.cuda.max_memory_reserved() - torch.cuda.memory_reserved()
    # `getrusage` would give the parent's peak if that is higher.
    host = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return seconds, host, _gpu_bytes_in_use() + given_back


def labelling_rows(model: Path, tile: Path) -> Iterator[Row]:
    import laspy

    yield ["points", "s", "points/s", "s with Python's start", "host GiB", "GPU GiB"]
    with laspy.open(tile) as reader:
        points = reader.header.point_count
    gpu_before, start = _gpu_bytes_in_use(), time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = pool.submit(_run_command, "label", model, tile, "-o", tile.with_name("labelled.laz"))
        seconds, host, gpu = job.result()
        whole = time.perf_counter() - start
    memory = (f"{size / 2**30:.2f}" for size in (host, gpu - gpu_before))
    yield [
        f"{points:,}",
        f"{seconds:.1f}",
        f"{points / seconds / 1e6:.2f}M",
        f"{whole:.1f}",
        *memory,
    ]


def labelling_table() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        model, tile = Path(folder, "survey.model"), Path(folder, "large.laz")
        trained(steps=20)[0].save(model)  # the time does not depend on how well it has learnt
        write_large_tile(tile, LARGE_POINTS)
        yield from labelling_rows(model, tile)
