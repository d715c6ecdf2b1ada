"""Training real captures beside gsplat's rasterizer and strategy, and loading a large scene."""

import argparse
import importlib
import importlib.util
import multiprocessing
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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

from .harness import Row, faster_record, print_tables, shared_file, timed

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Its capture, what that is scaled down by, its steps, and gsplat's recorded seconds on an H200.
RUNS = {
    "fox": ("fox", 1, 7000, 43),
    "banana": ("banana", 1, 3100, None),
    "half": ("banana", 2, 3100, None),
}
WARM_UP_STEPS, LARGE_SCENE = 20, 3_000_000
SEEDS = range(3 if DEVICE.type == "cuda" else 1)


def _ours(capture: Capture, steps: int, seed: int) -> Gaussians:
    trainer = Trainer(capture, Recipe(steps=steps, seed=seed), device=DEVICE)
    for _ in range(steps):
        trainer.step()
    return trainer.gaussians


def _plain_loss(image: Tensor, target: Tensor, bell: Tensor) -> Tensor:
    """With separable convolutions, which is the quickest way in plain PyTorch."""
    x, y = image.movedim(2, 0), target.movedim(2, 0)
    maps = torch.cat([x, y, x * x + y * y, x * y])[None]
    for shape in ((11, 1), (1, 11)):
        maps = torch.conv2d(maps, bell.view(shape).expand(12, 1, *shape), groups=12)
    a, b, squares, product = maps[0].chunk(4)
    light = (2 * a * b + 1e-4) / (a * a + b * b + 1e-4)
    ssim = light * (2 * (product - a * b) + 9e-4) / (squares - a * a - b * b + 9e-4)
    return 0.8 * (image - target).abs().mean() + 0.2 * (1 - ssim.mean())


def _by_gsplat(capture: Capture, steps: int) -> Gaussians:
    """Its reference recipe, from the same first Gaussians, with torch's fused Adam."""
    gsplat, start = importlib.import_module("gsplat"), Trainer(capture, device=DEVICE)
    rates = {"means": 1.6e-4 * start._extent, "quats": 1e-3, "scales": 5e-3, "opacities": 5e-2}
    rates |= {"sh0": 2.5e-3, "shN": 1.25e-4}
    start._cloud.raise_degree(3)
    tensors = dict(zip(rates, map(torch.nn.Parameter, start._cloud.values), strict=True))
    optimizers = {
        n: torch.optim.Adam([tensors[n]], r, eps=1e-15, fused=True) for n, r in rates.items()
    }
    strategy = gsplat.DefaultStrategy()
    state = strategy.initialize_state(start._extent)
    bell = (-((torch.arange(11, device=DEVICE) - 5) ** 2) / 4.5).softmax(0)
    for step in range(steps):
        _, image, camera = start._view_for(step)
        means, quats, scales, opacities, *sh = tensors.values()
        drawn, _, meta = gsplat.rasterization(
            means, quats, scales.exp(), opacities.sigmoid(), torch.cat(list(sh), 1),
            camera.viewmats[None], camera.Ks[None], camera.width, camera.height,
            sh_degree=min(step // 1000, 3), packed=False,
        )  # fmt: skip
        strategy.step_pre_backward(tensors, optimizers, state, step, meta)
        torch.autograd.backward(_plain_loss(drawn[0], image / 255, bell))
        optimizers["means"].param_groups[0]["lr"] = rates["means"] * 0.01 ** (step / steps)
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(tensors, optimizers, state, step, meta, packed=False)
    return type(start._cloud.values)(*(x.detach() for x in tensors.values())).gaussians()


def _peer_runs() -> bool:
    return DEVICE.type == "cuda" and bool(importlib.util.find_spec("gsplat"))


def training_table(name: str) -> Iterator[Row]:
    folder, downscale, steps, recorded = RUNS[name]
    root = shared_file(f"data/splat_raster/{folder}/sparse/0/cameras.bin").parents[2]
    capture = load_capture(root, downscale=downscale)
    yield [f"{name}, {steps} steps", "s", "PSNR", "SSIM", "Gaussians", "ratio"]

    def measured(fit: Callable[[Capture, int], Gaussians]) -> tuple[float, Row]:
        fit(capture, WARM_UP_STEPS)
        gaussians, seconds = timed(partial(fit, capture, steps))
        psnr, ssim = evaluate(gaussians, capture.test)
        return seconds, [f"{seconds:.1f}", f"{psnr:.2f}", f"{ssim:.3f}", len(gaussians.means)]

    ours = [measured(partial(_ours, seed=seed)) for seed in SEEDS]
    yield from ([f"ours, seed {seed}", *row, "-"] for seed, (_, row) in enumerate(ours))
    if _peer_runs():
        seconds, row = measured(_by_gsplat)
        seconds = faster_record(recorded, seconds, DEVICE) or seconds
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


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.splat_training", description=__doc__
    )
    parser.add_argument("tables", nargs="+", choices=[*RUNS, "loading"])
    names = parser.parse_args().tables
    print_tables(loading_table() if name == "loading" else training_table(name) for name in names)


if __name__ == "__main__":
    main()
