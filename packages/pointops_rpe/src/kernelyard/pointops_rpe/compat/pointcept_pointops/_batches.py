"""The two ways of saying which cloud a point is in."""

import torch
from torch import Tensor

from ..._arguments import INDEX_LIMIT, as_indices, sizes_from_ends
from ..._runtime import require_rank, require_tensors


def offset2batch(offset: Tensor) -> Tensor:
    """Each point's cloud, in int64, from where the clouds end."""
    require_tensors(offset=offset)
    require_rank("offset", offset, "B")
    total = int(offset[-1]) if len(offset) else 0
    return torch.repeat_interleave(sizes_from_ends("offset", offset, total), output_size=total)


def batch2offset(batch: Tensor) -> Tensor:
    """Where the clouds end, in int32, from each point's cloud."""
    clouds = as_indices("batch", batch, INDEX_LIMIT)
    require_rank("batch", batch, "N")
    return clouds.bincount().cumsum(0).int()
