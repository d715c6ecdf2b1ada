"""The room for tile lists, whose size only binning can tell."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from .._plugin import native
from .._runtime import Kernel
from .._types import tile_grid

_SMALL = 2**24  # entries; any memory holds so many


def empty_ranges(like: Tensor, images: Sequence[int], size: Sequence[int]) -> Tensor:
    return like.new_empty(*images, *tile_grid(*size), 2, dtype=torch.int32)


def fake_indices(like: Tensor, capacity: int | None) -> Tensor:
    length = torch.library.get_ctx().new_dynamic_size() if capacity is None else capacity
    return like.new_empty(length, dtype=torch.int32)


def _host_memory() -> int:
    """Linux grants more than it has, and kills the process that then uses it."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            limit = min(limit, int(Path(file).read_text()))
        except (OSError, ValueError):
            continue  # no such limit
    return limit


def run_binning(
    kernel: Kernel, like: Tensor, capacity: int | None, *arguments: object, check: bool = False
) -> tuple[Tensor, Tensor, int]:
    """Returns the indices, how many entries the lists need, and the index flag's bits."""
    entries = like.new_empty((), dtype=torch.int64)
    asked, made = [], []

    def reserve(length: int) -> Tensor:
        asked.append(length)
        if length > _SMALL and like.is_cpu and 4 * length > _host_memory() // 2:
            raise MemoryError
        made.append(entries.new_empty(length, dtype=torch.int32))
        return made[0]

    try:
        bits = native.run(kernel, like, *arguments, capacity, reserve, entries, check=check)
    except (MemoryError, torch.cuda.OutOfMemoryError) as error:
        if not asked or asked[0] <= _SMALL:  # then something else is to blame
            raise
        cause = "the Gaussians cover too many tiles" if capacity is None else "capacity"
        raise torch.cuda.OutOfMemoryError(
            f"{cause}: {asked[0]:,} list entries are more than the memory of {like.device} holds."
            " Check the scales, or draw fewer or smaller images"
        ) from error
    return made[0], entries, bits
