"""Kerbl's recipe, which the peers have too, on real captures."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from kernelyard.splat_raster import Capture, Gaussians, Recipe, Trainer, evaluate, load_capture

from ..harness import (
    Row,
    default_device,
    faster_record,
    find_record,
    recorded_scores,
    shared_file,
    timed,
)
from . import peers


class TrainingRun(NamedTuple):
    capture: str
    downscale: int
    steps: int


BESIDE_GSPLAT = {
    "fox": TrainingRun("fox", downscale=1, steps=7000),
    "banana": TrainingRun("banana", downscale=1, steps=3100),
    "half": TrainingRun("banana", downscale=2, steps=3100),
}
BESIDE_FASTER_GS = [
    TrainingRun(capture, downscale=1, steps=steps)
    for capture in ("bonsai", "fox")
    for steps in (7000, 30_000)
]
DEVICE = default_device()
WARM_UP_STEPS = 20
SEEDS = range(3 if DEVICE.type == "cuda" else 1)

Fit = Callable[[Capture, int], Gaussians]  # from a capture and the steps to take


class Outcome(NamedTuple):
    seconds: float
    psnr: float
    ssim: float
    gaussians: int


def _capture(run: TrainingRun) -> Capture:
    root = shared_file(f"data/splat_raster/{run.capture}/sparse/0/cameras.bin").parents[2]
    return load_capture(root, downscale=run.downscale)


def _ours(capture: Capture, steps: int, seed: int = 0) -> Gaussians:
    trainer = Trainer(capture, Recipe(steps=steps, seed=seed), device=DEVICE)
    for _ in range(steps):
        trainer.step()
    return trainer.gaussians


def _measured(fit: Fit, capture: Capture, steps: int) -> Outcome:
    fit(capture, WARM_UP_STEPS)
    scene, seconds = timed(partial(fit, capture, steps))
    psnr, ssim = evaluate(scene, capture.test)
    return Outcome(seconds, psnr, ssim, len(scene.means))


def gsplat_table(name: str) -> Iterator[Row]:
    run = BESIDE_GSPLAT[name]
    capture = _capture(run)

    def cells(outcome: Outcome) -> Row:
        seconds, psnr, ssim, gaussians = outcome
        return [run.steps, f"{seconds:.1f}", f"{psnr:.2f}", f"{ssim:.3f}", gaussians]

    yield ["trainer", "steps", "s", "PSNR", "SSIM", "Gaussians", "ratio"]
    ours = [_measured(partial(_ours, seed=seed), capture, run.steps) for seed in SEEDS]
    yield from ([f"ours, seed {seed}", *cells(own), "-"] for seed, own in enumerate(ours))
    if peers.trains_on(DEVICE):
        theirs = _measured(partial(peers.train_with_gsplat, device=DEVICE), capture, run.steps)
        ratio = theirs.seconds / statistics.median(own.seconds for own in ours)
        yield ["gsplat", *cells(theirs), f"{ratio:.1f}x"]


def faster_gs_table() -> Iterator[Row]:
    """Its trainer is part of a framework that pip cannot install, so its figures are recorded."""
    yield [
        *("capture", "steps", "s", "ms a step", "PSNR", "Gaussians"),
        *("recorded s", "its PSNR", "its Gaussians", "ratio"),
    ]
    for run in BESIDE_FASTER_GS:
        seconds, psnr, _, gaussians = _measured(_ours, _capture(run), run.steps)
        names = "splat_raster", run.capture, f"{run.steps} steps"
        their_psnr, their_gaussians = recorded_scores(*names)
        record = faster_record(find_record(*names), None, DEVICE)
        their_seconds = record and record.ms * run.steps / 1e3
        yield [
            *(run.capture, run.steps, f"{seconds:.1f}", f"{1e3 * seconds / run.steps:.3f}"),
            *(f"{psnr:.2f}", gaussians),
            f"{their_seconds:.1f}" if their_seconds else "-",
            *(f"{their_psnr:.2f}", their_gaussians),
            f"{their_seconds / seconds:.1f}x" if their_seconds else "-",
        ]
