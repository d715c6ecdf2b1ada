"""The memory for tile lists, whose length only binning can tell."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from .._types import tile_grid
from .options import Size

_SMALL = 2**24  # entries; any memory holds so many
_ENTRY_BYTES = 4

OUT_OF_MEMORY = (MemoryError, torch.cuda.OutOfMemoryError)


def empty_ranges(like: Tensor, images: Sequence[int], size: Size) -> Tensor:
    """`images` is the shape of the leading axes."""
    return like.new_empty(*images, *tile_grid(*size), 2, dtype=torch.int32)


def fake_indices(like: Tensor, capacity: int | None) -> Tensor:
    length = torch.library.get_ctx().new_dynamic_size() if capacity is None else capacity
    return like.new_empty(length, dtype=torch.int32)


def _host_memory() -> int:
    """The bytes that this process may use. Linux grants more, and kills a process that uses it."""
    if sys.platform != "linux":  # elsewhere it is left to the allocation to fail
        return sys.maxsize
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            limit = min(limit, int(Path(file).read_text()))
        except (OSError, ValueError):
            continue  # no such limit
    return limit


class IndexAllocator:
    """The binning kernel calls this once it knows the length of the indices."""

    length = 0
    indices: Tensor

    def __init__(self, like: Tensor) -> None:
        self._like = like

    def __call__(self, length: int) -> Tensor:
        self.length = length
        if length > _SMALL and self._like.is_cpu and _ENTRY_BYTES * length > _host_memory() // 2:
            raise MemoryError
        self.indices = self._like.new_empty(length, dtype=torch.int32)
        return self.indices

    def blame_long_lists(self, error: BaseException, capacity: int | None) -> None:
        """After memory has run out: raises an error that says so, if the lists are the cause."""
        if self.length > _SMALL:
            cause = "the Gaussians cover too many tiles" if capacity is None else "capacity"
            raise torch.cuda.OutOfMemoryError(
                f"{cause}: {self.length:,} list entries are more than the memory of"
                f" {self._like.device} holds. Check the scales, or draw fewer or smaller images"
            ) from error
