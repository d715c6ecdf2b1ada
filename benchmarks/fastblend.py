"""The three patch kernels, on smooth and on random fields."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from kernelyard import fastblend

from .fastblend_peer import upstream
from .harness import Case, Run, Unavailable, Work, size_of

METHOD = "The peer is diffsynth 1.1.9, launched directly. Ours check their indices; it does not."
PAD = 6
SIZES = {"8x512x512": (8, 512, 512), "2x1080x1920": (2, 1080, 1920), "tiny": (1, 32, 32)}
PATCHES = (5, 7, 13)
KERNELS = {
    "remap": "remapping_kernel",
    "patch_error": "patch_error_kernel",
    "pairwise_patch_error": "pairwise_patch_error_kernel",
}

# The peer's recorded times, for each kernel and patch size.
RECORDED = {
    "8x512x512 coherent": ((1.06, 2.00, 6.67), (0.186, 0.349, 1.16), (0.194, 0.357, 1.18)),
    "8x512x512 random": ((1.90, 3.64, 12.0), (0.728, 1.40, 4.83), (1.39, 2.68, 9.16)),
    "2x1080x1920 coherent": ((2.19, 4.16, 14.0), (0.347, 0.656, 2.20), (0.361, 0.674, 2.25)),
    "2x1080x1920 random": ((3.93, 7.52, 25.3), (1.50, 2.90, 9.99), (3.10, 5.92, 20.0)),
}
UNCHECKED = [f"{size} coherent check=False" for size in SIZES]
GPU_WORKLOADS = [*RECORDED, "tiny coherent", *UNCHECKED]
CPU_WORKLOADS = ["8x512x512 coherent", "8x512x512 random"]


def _field(kind: str, batch: int, height: int, width: int) -> Tensor:
    if kind == "random":
        axes = [torch.randint(size, (batch, height, width)) for size in (height, width)]
    else:
        b, i, j = torch.meshgrid(*(torch.arange(n) for n in (batch, height, width)), indexing="ij")
        axes = [
            (i + (8 * torch.sin(2 * math.pi * j / 256 + b)).round()).clamp(0, height - 1),
            (j + (8 * torch.cos(2 * math.pi * i / 256 + b)).round()).clamp(0, width - 1),
        ]
    return torch.stack(axes, -1).int()


def _peer(name: str, inputs: tuple[Tensor, ...], patch: int) -> Run:
    image, nnf = inputs[:2]
    if not image.is_cuda:
        raise Unavailable("diffsynth needs a GPU")
    kernel = getattr(upstream("cupy_kernels"), KERNELS[name])
    batch, height, width, _ = nnf.shape
    grid = (math.ceil(height / 8), math.ceil(width / 8), batch)
    arguments = (height, width, 3, patch, PAD, *(x.data_ptr() for x in inputs))

    def run() -> Tensor:
        # Its remap adds to what the buffer holds.
        result = torch.zeros_like(image) if name == "remap" else image.new_empty(nnf.shape[:3])
        kernel(grid, (8, 8), (*arguments, result.data_ptr()))
        return result

    return run


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    size, kind, *unchecked = workload.split()
    options = {"pad_size": PAD, "check": not unchecked}
    nnf = _field(kind, *SIZES[size]).to(device)
    a, b = (
        torch.nn.functional.pad(
            255 * torch.rand(*SIZES[size], 3, device=device), (0, 0, *[PAD] * 4)
        )
        for _ in range(2)
    )
    recorded = RECORDED.get(f"{size} {kind}")
    all_inputs = [(a, nnf), (a, nnf, b), (a, nnf, b, nnf.roll(1, 0))]
    for row, (name, inputs) in enumerate(zip(KERNELS, all_inputs, strict=True)):
        work = Work(size_of(*inputs, a if name == "remap" else nnf[..., 0]))
        for column, patch in enumerate(PATCHES if recorded else PATCHES[:1]):
            yield Case(
                f"{name}, {patch}",
                partial(getattr(fastblend, name), *inputs, patch_size=patch, **options),
                partial(_peer, name, inputs, patch),
                work,
                recorded[row][column] if recorded else None,
            )
