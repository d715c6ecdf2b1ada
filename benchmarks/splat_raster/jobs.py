"""Training real captures beside gsplat's rasterizer and strategy, and loading a large scene."""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelyard.splat_raster import (
    Capture,
    Gaussians,
    Recipe,
    Trainer,
    evaluate,
    load,
    load_capture,
    save,
)

from ..harness import Row, Table, default_device, shared_file, timed
from . import peers, showing
from .memory import memory_table
from .qualities import qualities_table, untidy_table


class TrainingRun(NamedTuple):
    capture: str
    downscale: int
    steps: int


RUNS = {
    "fox": TrainingRun("fox", downscale=1, steps=7000),
    "banana": TrainingRun("banana", downscale=1, steps=3100),
    "half": TrainingRun("banana", downscale=2, steps=3100),
}
DEVICE = default_device()
WARM_UP_STEPS = 20
LARGE_SCENE = 3_000_000  # Gaussians
SEEDS = range(3 if DEVICE.type == "cuda" else 1)


def _ours(capture: Capture, steps: int, seed: int) -> Gaussians:
    trainer = Trainer(capture, Recipe(steps=steps, seed=seed), device=DEVICE)
    for _ in range(steps):
        trainer.step()
    return trainer.gaussians


def training_table(name: str) -> Iterator[Row]:
    folder, downscale, steps = RUNS[name]
    root = shared_file(f"data/splat_raster/{folder}/sparse/0/cameras.bin").parents[2]
    capture = load_capture(root, downscale=downscale)
    yield ["trainer", "steps", "s", "PSNR", "SSIM", "Gaussians", "ratio"]

    def measured(fit: Callable[[Capture, int], Gaussians]) -> tuple[float, Row]:
        fit(capture, WARM_UP_STEPS)
        gaussians, seconds = timed(partial(fit, capture, steps))
        psnr, ssim = evaluate(gaussians, capture.test)
        scores = f"{psnr:.2f}", f"{ssim:.3f}"
        return seconds, [steps, f"{seconds:.1f}", *scores, len(gaussians.means)]

    ours = [measured(partial(_ours, seed=seed)) for seed in SEEDS]
    yield from ([f"ours, seed {seed}", *row, "-"] for seed, (_, row) in enumerate(ours))
    if peers.trains_on(DEVICE):
        seconds, row = measured(partial(peers.train_with_gsplat, device=DEVICE))
        yield ["gsplat", *row, f"{seconds / statistics.median(own for own, _ in ours):.1f}x"]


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


def tables(options: argparse.Namespace) -> dict[str, Table]:
    trainings: dict[str, Table] = {name: partial(training_table, name) for name in RUNS}
    return trainings | {
        "qualities": qualities_table,
        "untidy": untidy_table,
        "memory": memory_table,
        "loading": loading_table,
        "inference": showing.inference_table,
        "viewer": showing.viewer_table,
        "watching": showing.watching_table,
        "sog": showing.sog_table,
    }
