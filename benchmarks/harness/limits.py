"""The least time that the GPU could take for an operation."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from .timing import measure


@dataclass(frozen=True)
class Work:
    """The least that an operation must do. The slowest of the three is its hardware limit."""

    memory_bytes: float = 0
    lane_instructions: float = 0
    on_chip_bytes: float = 0


def size_of(*tensors: Tensor) -> int:
    return sum(x.numel() * x.element_size() for x in tensors)


@functools.cache
def gpu_rates() -> Work:
    """What the GPU can do in a second: a measured copy, and its units at their top clock."""
    source = torch.randn(2**27, device="cuda")
    target = torch.empty_like(source)
    seconds = measure(lambda: target.copy_(source), source.device).call_ms / 1e3
    gpu = torch.cuda.get_device_properties(0)
    cycles = gpu.multi_processor_count * getattr(gpu, "clock_rate", float("inf")) * 1e3
    lanes = 64 if (gpu.major, gpu.minor) <= (8, 0) else 128
    return Work(size_of(source, target) / seconds, cycles * lanes, cycles * 128)


def limit_ms(work: Work) -> float:
    rates = gpu_rates()
    return 1e3 * max(
        work.memory_bytes / rates.memory_bytes,
        work.lane_instructions / rates.lane_instructions,
        work.on_chip_bytes / rates.on_chip_bytes,
    )
