"""What gsplat's example programs import from its corners."""

import math
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._rendering.packed import MAX_DEGREE
from ..._rendering.stages import spherical_harmonics
from ..._runtime import as_int, require_tensors
from .._errors import their_names

__all__ = ["_eval_sh_bases_fast", "cli"]


def cli(fn: Callable[[int, int, int, Any], object], args: Any, verbose: bool = False) -> bool:
    """Calls `fn(local_rank, world_rank, world_size, args)` as the only process of its job."""
    processes = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or torch.cuda.device_count())
    if processes > 1:
        raise NotImplementedError(
            f"gsplat.distributed.cli would share the scene among {processes} GPUs, which is not"
            " supported: choose one, as with CUDA_VISIBLE_DEVICES=0, and do not use mpirun"
        )
    fn(0, 0, 1, args)
    return True


def _eval_sh_bases_fast(basis_dim: int, dirs: Tensor) -> Tensor:
    """The first `basis_dim` harmonics [..., basis_dim] of unit directions [..., 3]."""
    count = as_int("basis_dim", basis_dim, 1, (MAX_DEGREE + 1) ** 2)
    require_tensors(dirs=dirs)
    whole_degrees = (math.isqrt(count - 1) + 1) ** 2
    # The kernel sums three channels, so coefficients of 0 and 1 pick out three harmonics a call.
    picks = torch.eye(
        whole_degrees, 3 * math.ceil(count / 3), dtype=torch.float32, device=dirs.device
    )
    with their_names({"directions": "dirs"}):
        threes = [
            spherical_harmonics(dirs, pick.expand(*dirs.shape[:-1], -1, -1))
            for pick in picks.split(3, 1)
        ]
    return torch.cat(threes, -1)[..., :count]
