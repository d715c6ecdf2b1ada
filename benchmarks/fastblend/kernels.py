"""The three patch kernels, on smooth and on random fields."""

from collections.abc import Iterator
from functools import partial

import torch

from kernelyard import fastblend

from ..harness import Case, Work, find_record, size_of
from .peers import kernel_call
from .workloads import field

METHOD = "The peer is diffsynth 1.1.9, launched directly. Ours check their indices; it does not."
PAD = 6
SIZES = {"8x512x512": (8, 512, 512), "2x1080x1920": (2, 1080, 1920), "tiny": (1, 32, 32)}
PATCHES = (5, 7, 13)
CHECKED = [
    f"{size} {kind}" for size in ("8x512x512", "2x1080x1920") for kind in ("coherent", "random")
]
UNCHECKED = [f"{size} coherent check=False" for size in SIZES]
GPU_WORKLOADS = [*CHECKED, "tiny coherent", *UNCHECKED]
CPU_WORKLOADS = ["8x512x512 coherent", "8x512x512 random"]


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    size, kind, *unchecked = workload.split()
    options = {"pad_size": PAD, "check": not unchecked}
    nnf = field(kind, *SIZES[size]).to(device)
    a, b = (
        torch.nn.functional.pad(
            255 * torch.rand(*SIZES[size], 3, device=device), (0, 0, *[PAD] * 4)
        )
        for _ in range(2)
    )
    all_inputs = {
        "remap": (a, nnf),
        "patch_error": (a, nnf, b),
        "pairwise_patch_error": (a, nnf, b, nnf.roll(1, 0)),
    }
    for name, inputs in all_inputs.items():
        work = Work(size_of(*inputs, a if name == "remap" else nnf[..., 0]))
        for patch in PATCHES[:1] if size == "tiny" else PATCHES:
            operation = f"{name}, {patch}"
            yield Case(
                operation,
                partial(getattr(fastblend, name), *inputs, patch_size=patch, **options),
                partial(kernel_call, name, inputs, patch, PAD),
                work,
                find_record("fastblend", f"{size} {kind}", operation),
            )
