"""One row of a table of kernels: our call, its peer, and how closely the two must agree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .limits import Work
from .records import Record
from .timing import Run


@dataclass
class Case:
    operation: str
    ours: Run
    make_peer: Callable[[], Run]  # may raise Unavailable
    work: Work
    record: Record | None = None
    tolerance: float | None = 1e-3  # of the disagreement; None if the peer computes something else


def disagreement(ours: Any, peer: Any) -> float:
    """The largest relative L2 difference between two runs' results."""
    lists = ([x] if isinstance(x, Tensor) else x for x in (ours, peer))
    pairs = (
        (a.detach().double().flatten(), b.detach().double().flatten())
        for a, b in zip(*lists, strict=True)
    )
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max())
