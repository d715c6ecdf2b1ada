"""The time and the memory that it takes to load a large scene."""

import multiprocessing
import resource
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from kernelyard.splat_raster import Gaussians, load, save

from ..harness import Row, timed

LARGE_SCENE = 3_000_000  # Gaussians


def _cost_of(read: Callable[[Path], Any], path: Path) -> tuple[float, int]:
    """Seconds, and how many bytes the process's peak grew by."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = timed(lambda: read(path))[1]
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) << 10


def _write_large(path: Path) -> None:
    means, quats, scales, sh = (torch.rand(LARGE_SCENE, *n) for n in ([3], [4], [3], [16, 3]))
    save(path, Gaussians(means, quats, scales, sh=sh))


def loading_table() -> Iterator[Row]:
    """The best of three, each in a new process, with the file in the page cache."""

    def apart(*call: Any) -> Any:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(*call).result()

    yield ["3M Gaussians", "s", "peak memory over the file's size"]
    with tempfile.TemporaryDirectory() as folder:
        apart(_write_large, path := Path(folder, "large.ply"))
        for label, read in [("reading its bytes", Path.read_bytes), ("load", load)]:
            seconds, peak = min(apart(_cost_of, read, path) for _ in range(3))
            yield [label, f"{seconds:.2f}", f"{peak / path.stat().st_size:.2f}"]
