"""The memory that whole clips take, to show that it does not grow with their length."""

import resource
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from kernelyard.fastblend import iter_deflicker, iter_interpolate

from ..harness import Row, default_device
from . import peers
from .workloads import Video, clip, in_full_hd

DEVICE = default_device()


def _peaks(results: Iterator[Tensor]) -> Row:
    if DEVICE.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    count = sum(1 for _ in results)
    held = torch.cuda.max_memory_allocated() >> 20 if DEVICE.type == "cuda" else "-"
    return [count, held, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10]


def memory_table() -> Iterator[Row]:
    """A clip is its own style, and is played again and again as one scene."""
    yield ["clip", "mode", "frames", "peak GPU MiB", "the process's peak MiB so far"]
    small = clip("cockatoo", DEVICE)["guide"]
    for repeats in (3, 8):
        guide = [*small] * repeats
        keys = {0: guide[0], len(guide) - 1: guide[-1]}
        yield ["512²", "two keys", *_peaks(iter_interpolate(guide, keys, cuts=[], device=DEVICE))]
    video, large = Video("cockatoo_720p_full"), in_full_hd(small)
    runs: list[tuple[str, Any, Any, int]] = [("720p", video, "fast", n) for n in (1, 10)]
    for label, frames, mode, repeats in runs + [("1080p", large, m, 2) for m in peers.MODES[:3]]:
        guides, styles = (chain.from_iterable([frames] * repeats) for _ in range(2))
        yield [label, mode, *_peaks(iter_deflicker(guides, styles, mode=mode, cuts=[]))]
