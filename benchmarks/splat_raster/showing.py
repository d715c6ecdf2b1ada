"""Showing and sharing a scene: the inference path, the viewer, and SOG."""

import importlib.util
import io
import json
import multiprocessing
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from torch import Tensor

from kernelyard.splat_raster import (
    Cameras,
    Gaussians,
    Trainer,
    evaluate,
    load,
    load_capture,
    render,
    save,
    train,
)
from kernelyard.splat_raster.__main__ import main

from ..harness import (
    Row,
    Run,
    Unavailable,
    default_device,
    faster_record,
    find_record,
    measure,
    shared_file,
    timed,
)
from ..harness.kernels import show
from . import renderers, visitor
from .workloads import BLENDED_PAIRS, scene_and_camera

DEVICE = default_device()
WARM_UP_FRAMES, FRAMES = 10, 100
WARM_UP_STEPS = 100
ENDINGS = (".ply", ".compressed.ply", ".spz", ".sog")


def _bonsai() -> Path:
    return shared_file("data/splat_raster/bonsai/transforms.json")


def _require_viser() -> None:
    if not importlib.util.find_spec("viser"):
        raise Unavailable("the viewer needs the extra `view`")


def _decibels(image: Tensor, exact: Tensor) -> str:
    return f"{-10 * (image - exact).square().mean().log10():.1f}"


def _ms(run: Run) -> float:
    """Each call is timed alone, from an idle GPU."""
    return measure(run, DEVICE, batch=1).call_ms


@torch.no_grad()
def _fastest_higs(scene: Gaussians, camera: Cameras) -> tuple[float, str, str]:
    """Its milliseconds, decibels and settings."""
    exact = render(scene, camera).colors
    return min(
        (_ms(run), _decibels(run().frame[..., :3], exact), settings)
        for settings, run in renderers.higs_renderers(scene, camera)
    )


def inference_table() -> Iterator[Row]:
    yield [
        *("workload", "exact ms", "inference ms", "dB"),
        *("peer ms", "peer dB", "peer's settings", "recorded ms", "ratio"),
    ]
    for name in BLENDED_PAIRS:
        scene, camera = scene_and_camera(name, DEVICE)
        exact = partial(render, scene, camera)
        inference = partial(exact, inference=True)
        exact_ms, ms = _ms(exact), _ms(inference)
        peer_ms, of_peer = None, ["-", "-"]
        if renderers.has_higs(DEVICE):
            peer_ms, *of_peer = _fastest_higs(scene, camera)
        record = faster_record(find_record("splat_raster", name, "inference"), peer_ms, DEVICE)
        fastest = record.ms if record else peer_ms
        yield [
            *(name, show(exact_ms), show(ms), _decibels(inference().colors, exact().colors)),
            *(show(peer_ms), *of_peer, record.ms if record else "-"),
            f"{fastest / ms:.2f}x" if fastest else "-",
        ]


@contextmanager
def viewer_of(workload: str) -> Iterator[int]:
    """Runs the command `view`, and yields its port."""
    port = visitor.free_port()
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "scene.ply"), scene_and_camera(workload, torch.device("cpu"))[0])
        # The first camera stands where the workload's does, inside the wall.
        orbit = {"format": 1, "eye": [0, -1, -3.5], "target": [0, 0, 0], "up": [0, -1, 0]}
        orbit_file = path.with_suffix(".orbit.json")
        orbit_file.write_text(json.dumps(orbit | {"sweep": 360, "fov": 50, "aspect": 16 / 9}))
        command = [sys.executable, "-m", "kernelyard.splat_raster", "view", path, f"--port={port}"]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as viewer:
            try:
                assert viewer.stdout
                if not viewer.stdout.readline():  # its address
                    raise RuntimeError("the viewer did not start")
                yield port
            finally:
                viewer.send_signal(signal.SIGINT)


def frame_times(port: int) -> Row:
    """From a move of the camera until the visitor has its JPEG."""
    frames = list(islice(visitor.frames(port), WARM_UP_FRAMES, WARM_UP_FRAMES + FRAMES))
    ms = [1e3 * seconds for seconds, _ in frames]
    sizes = [Image.open(io.BytesIO(jpeg)).size for _, jpeg in frames]
    return [
        f"{statistics.median(ms):.1f}",
        f"{statistics.quantiles(ms, n=20)[-1]:.1f}",
        f"{sizes.count((visitor.WIDTH, visitor.HEIGHT))} of {len(frames)}",
        f"{statistics.median(len(jpeg) for _, jpeg in frames) / 1e3:.0f}",
    ]


def viewer_table() -> Iterator[Row]:
    _require_viser()
    yield ["1280x720", "median ms", "95th percentile", "frames at full size", "kB"]
    with viewer_of("S1M") as port:
        yield ["S1M", *frame_times(port)]


def count_frames(port: int) -> int:
    return sum(1 for _ in visitor.frames(port))


def training_seconds(output: Path, *options: str) -> tuple[float, float]:
    """Of the command `train`: from its first step to its last, and from its set-up to its scene."""
    step, moments = Trainer.step, []

    def timed_step(trainer: Trainer) -> Tensor:
        moments.append(time.perf_counter())
        return step(trainer)

    with patch.object(Trainer, "step", timed_step), redirect_stdout(io.StringIO()) as said:
        if main(["train", str(_bonsai()), f"--output={output}", "--json", "--quiet", *options]):
            raise RuntimeError("the training failed")
    return moments[-1] - moments[0], json.loads(said.getvalue())["seconds"]


def watching_table() -> Iterator[Row]:
    """The visitor moves its camera without a pause, which costs training the most."""
    _require_viser()
    yield ["bonsai", "steps, s", "with set-up and saving", "frames"]
    apart = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as folder, apart:
        run = partial(training_seconds, Path(folder, "scene.ply"))
        port = apart.submit(visitor.free_port).result()  # by when the process has started
        run(f"--steps={WARM_UP_STEPS}")
        alone = run()
        yield ["train", *(f"{seconds:.2f}" for seconds in alone), ""]
        frames = apart.submit(count_frames, port)
        watched = zip(run("--view", f"--port={port}"), alone, strict=True)
        yield [
            "train --view",
            *(f"{a:.2f} ({a / b - 1:+.1%})" for a, b in watched),
            frames.result(),
        ]


def sog_table() -> Iterator[Row]:
    capture = load_capture(_bonsai())
    scene = train(capture, device=DEVICE, progress=False)
    yield ["bonsai as", "Gaussians", "MB", "times smaller", "held-out dB", "s"]
    with tempfile.TemporaryDirectory() as folder:
        paths = {ending: Path(folder, "scene" + ending) for ending in ENDINGS}
        for ending, path in paths.items():
            seconds = timed(partial(save, path, scene))[1]
            psnr, size = evaluate(load(path).to(DEVICE), capture.test).psnr, path.stat().st_size
            shrunk = paths[".ply"].stat().st_size / size
            yield [
                ending,
                len(scene.means),
                f"{size / 1e6:.1f}",
                f"{shrunk:.1f}",
                f"{psnr:.2f}",
                f"{seconds:.1f}",
            ]
