"""What real footage asks for: steady strokes, deep pictures, further guides, and full HD."""

import importlib.util
import runpy
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelyard.fastblend import Settings, deflicker, interpolate, match
from kernelyard.fastblend.__main__ import main as command

from ..harness import Row, Unavailable, default_device, measure, shared_file, timed
from .workloads import Video, clip, in_full_hd, stylised

DEVICE = default_device()


def paint_table() -> Iterator[Row]:
    """The strokes, the scores and EbSynth's recorded pop come with the clips, and need OpenCV."""
    if not all(map(importlib.util.find_spec, ("av", "cv2"))):
        raise Unavailable("PyAV or OpenCV is not installed")
    case = runpy.run_path(str(shared_file("cases/fastblend/quality.py")))
    fine, warp = case["fine"], case["warperr"]
    boiling = "boiling left", "its fine"
    yield ["clip", "temporal weight", "pop", "fine", "EbSynth's recorded pop", *boiling]
    for name, step, peers_pop in case["CLIPS"]:
        path = str(shared_file(f"data/fastblend/{name}"))
        guide = case["video"](path, (144, 144), 0, 10 * step, step)
        flows = case["flows"](guide)
        style = np.stack([case["paint"](frame, seed) for seed, frame in enumerate(guide[:9])])
        for weight in (1, 0):
            settings = Settings(temporal_weight=weight)
            painted = interpolate(guide, {0: style[0]}, cuts=[], settings=settings).numpy()
            steady = deflicker(guide[:9], style, cuts=[], settings=settings).numpy()
            left = np.mean(warp(steady, flows)) / np.mean(warp(style, flows))
            one_key = case["pop"](painted, flows), fine(painted[-1]) / fine(style[0])
            figures = *one_key, peers_pop, left, fine(steady[4]) / fine(style[4])
            yield [name.partition("_")[0], weight, *(f"{figure:.2f}" for figure in figures)]


def depths_table() -> Iterator[Row]:
    """The further guides are the true style and the guide's two gradients."""
    yield ["eight pairs at 512²", "ms", "over 8 bits"]
    guide, truth, style = (
        clip("cockatoo", DEVICE)[part].to(DEVICE) for part in ("guide", "truth", "smooth")
    )
    grey = guide[..., 1:2].int()
    gradients = [(128 + grey - grey.roll(1, axis)).clamp(0, 255).byte() for axis in (1, 2)]
    further = torch.cat([truth, *gradients], 3)

    def pair_of(frames: Tensor) -> tuple[Tensor, Tensor]:
        return frames[0:24:3].contiguous(), frames[1::4].contiguous()

    pictures = (*pair_of(guide), pair_of(style)[0])
    runs = {
        "8 bits": partial(match, *pictures),
        "16 bits": partial(match, *((257 * each.int()).to(torch.uint16) for each in pictures)),
        "eight guide channels": partial(match, *pictures, extra_guides=[(*pair_of(further), 1.0)]),
        "floats": partial(match, *(each.float() for each in pictures)),
    }
    times = {label: measure(run, DEVICE, 1).call_ms for label, run in runs.items()}
    for label, milliseconds in times.items():
        yield [label, f"{milliseconds:.2f}", f"{milliseconds / times['8 bits']:.2f}x"]


def write_full_hd(folder: Path) -> int:
    """Writes the long clip, enlarged, and its style with a flickering gain. Returns its length."""
    video = Video("cockatoo_720p_full")
    guide = [in_full_hd(frame[None].to(DEVICE)) for frame in video]
    gains = np.random.RandomState(0).uniform(0.85, 1, len(guide))
    video.write_restyled(folder / "guide.mp4", (frame[0].cpu() for frame in guide))
    styles = (
        (stylised(frame)[0] * gain).byte().cpu() for frame, gain in zip(guide, gains, strict=True)
    )
    video.write_restyled(folder / "style.mp4", styles)
    return len(guide)


def delivery_table() -> Iterator[Row]:
    """The whole command, at its defaults."""
    yield ["1080p, video to video", "frames", "frames a second"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        count = write_full_hd(folder)
        guide, style, output = (str(folder / f"{stem}.mp4") for stem in ("guide", "style", "out"))
        status, seconds = timed(
            partial(command, ["deflicker", guide, style, "-o", output, "--quiet"])
        )
        if status:
            raise SystemExit("the command failed")
        yield ["deflicker", count, f"{count / seconds:.1f}"]
