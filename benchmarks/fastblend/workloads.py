"""Fields for the kernels, and real clips with a known stylised truth and flicker on top of it."""

import functools
import importlib.util
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..harness import Unavailable, shared_file


def field(kind: str, batch: int, height: int, width: int) -> Tensor:
    """A nearest-neighbour field that is "random", or else smooth."""
    if kind == "random":
        axes = [torch.randint(size, (batch, height, width)) for size in (height, width)]
    else:
        b, i, j = torch.meshgrid(*(torch.arange(n) for n in (batch, height, width)), indexing="ij")
        axes = [
            (i + (8 * torch.sin(2 * math.pi * j / 256 + b)).round()).clamp(0, height - 1),
            (j + (8 * torch.cos(2 * math.pi * i / 256 + b)).round()).clamp(0, width - 1),
        ]
    return torch.stack(axes, -1).int()


class Scores(NamedTuple):
    psnr: float
    flick: float
    """The root mean square of the error's change between frames."""
    sharp: float
    """The share of the truth's gradients that the result has."""


def _open_video(path: Path, mode: str = "r") -> Any:
    if not importlib.util.find_spec("av"):
        raise Unavailable("PyAV is not installed")
    return importlib.import_module("av").open(str(path), mode)


class Video:
    """One of the shared clips. Each loop over it decodes it anew, a frame at a time."""

    def __init__(self, name: str) -> None:
        self.path = shared_file(f"data/fastblend/{name}.mp4")

    def __iter__(self) -> Iterator[Tensor]:
        with _open_video(self.path) as video:
            for frame in video.decode(video=0):
                yield torch.from_numpy(frame.to_ndarray(format="rgb24"))

    def write_restyled(self, path: Path, frames: Iterable[Tensor]) -> None:
        """Writes other frames at this clip's rate, in nearly lossless H.264."""
        with _open_video(self.path) as original, _open_video(path, "w") as video:
            import av

            rate = original.streams.video[0].average_rate
            stream = video.add_stream("libx264", rate, {"crf": "10", "preset": "veryfast"})
            for number, frame in enumerate(frames):
                if number == 0:
                    stream.height, stream.width = frame.shape[:2]
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame.numpy(), "rgb24")))
            video.mux(stream.encode(None))


def write_pictures(folder: Path, frames: Tensor, numbers: Iterable[int]) -> None:
    from PIL import Image

    folder.mkdir()
    for number in numbers:
        Image.fromarray(frames[number].numpy()).save(folder / f"{number:05d}.png", compress_level=1)


def in_full_hd(frames: Tensor) -> Tensor:
    planes = functional.interpolate(frames.movedim(3, 1).float(), (1080, 1920), mode="bilinear")
    return planes.movedim(1, 3).round().byte().contiguous()


def _as_bytes(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, 255).to(torch.uint8)


def stylised(guide: Tensor) -> Tensor:
    """Shifted colours, with ink along the edges."""
    g = guide.double() / 255
    luma = g @ g.new_tensor([0.299, 0.587, 0.114])
    y = functional.pad(luma, (1, 1, 1, 1), "replicate")
    edges = (y[:, 2:, 1:-1] - y[:, :-2, 1:-1]).abs() + (y[:, 1:-1, 2:] - y[:, 1:-1, :-2]).abs()
    ink = 1 - 0.7 * (2 * edges).clamp(max=1)
    phases = luma[..., None] + torch.arange(3, device=g.device).double() / 3
    colours = 0.5 * g.roll(1, 3) + 0.25 * (1 + torch.cos(2 * torch.pi * phases))
    return _as_bytes(32 + 191 * colours * ink[..., None])


def flickering(truth: Tensor) -> Tensor:
    """Each frame gets its own gain, offset, blotches, and mottling four pixels across."""
    random, (height, width) = np.random.RandomState(0), truth.shape[1:3]

    def draw(*shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal((*shape, 3))).to(truth.device)

    def smooth(rows: int, columns: int) -> Tensor:
        coarse = draw(rows, columns).movedim(2, 0)[None]
        fine = functional.interpolate(coarse, (height, width), mode="bilinear", align_corners=True)
        return fine[0].movedim(0, 2)

    frames = []
    for frame in truth:
        even = frame * (1 + 0.08 * draw()) + 6 * draw()
        frames.append(
            _as_bytes(even + 12 * smooth(9, 9) + 8 * smooth(height // 4 + 1, width // 4 + 1))
        )
    return torch.stack(frames)


def noisy(style: Tensor) -> Tensor:
    """Flicker in every pixel as well."""
    noise = torch.from_numpy(np.random.RandomState(1).normal(0, 6, tuple(style.shape)))
    return _as_bytes(style + noise.to(style.device))


@functools.cache
def clip(name: str, device: torch.device) -> dict[str, Tensor]:
    """The guide, the truth and the two kinds of flicker, made on `device` and kept on the CPU."""
    guide = torch.stack(list(Video(f"{name}_512"))).to(device)
    truth = stylised(guide)
    style = flickering(truth)
    parts = {"guide": guide, "truth": truth, "smooth": style, "per-pixel": noisy(style)}
    return {part: frames.cpu() for part, frames in parts.items()}


def scores(result: Tensor, truth: Tensor) -> Scores:
    result, truth = result.double(), truth.to(result.device).double()
    error = result - truth
    kept = sum((result.diff(dim=axis) * truth.diff(dim=axis)).sum() for axis in (1, 2))
    whole = sum(truth.diff(dim=axis).square().sum() for axis in (1, 2))
    return Scores(
        float(10 * torch.log10(255**2 / error.square().mean())),
        float(error.diff(dim=0).square().mean().sqrt()),
        float(kept / whole),
    )
