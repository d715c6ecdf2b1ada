"""Sharing one job among the processes of `torch.distributed`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

Group = Any  # a ProcessGroup, which a torch without `distributed` lacks
_PATIENCE = timedelta(days=1)  # one process may find a capture's poses while the others wait


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ConnectionError("another process of the job has stopped") from error


class Ranks:
    """A group's processes, or this one alone. All must make the same calls in the same order."""

    def __init__(self, group: Group | None = None) -> None:
        if group is not None and not isinstance(group, distributed.ProcessGroup):
            raise TypeError(f"group: expected a ProcessGroup, got {type(group).__name__}")
        self.group = group
        self.rank, self.count = (0, 1) if group is None else (group.rank(), group.size())

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Makes each tensor the sum of all processes' own."""
        if self.count > 1:
            with _talking():
                sums = [distributed.all_reduce(x, group=self.group, async_op=True) for x in tensors]
                for work in sums:
                    work.wait()

    def any(self, condition: bool, device: torch.device) -> bool:
        """It waits for all."""
        if self.count == 1:
            return condition
        self.add_up([total := torch.tensor([int(condition)], device=device)])
        return bool(total)

    @contextmanager
    def first_ahead(self, device: torch.device) -> Iterator[None]:
        """The others enter once the first process has left."""
        if self.rank:
            self.any(False, device)
        yield
        if not self.rank:
            self.any(False, device)

    def send_to_all(self, tensor: Tensor, owner: int) -> None:
        assert self.group is not None
        with _talking():
            source = distributed.get_global_rank(self.group, owner)
            distributed.broadcast(tensor, source, self.group)

    def require_same(self, **values: object) -> None:
        """Processes that disagreed would hang, or mix two jobs."""
        if self.count > 1:
            gathered: list[Any] = [None] * self.count
            with _talking():
                distributed.all_gather_object(gathered, values, self.group)
            for name, value in values.items():
                if any(others[name] != value for others in gathered):
                    raise ValueError(f"{name}: expected the same in every process of the group")


@contextmanager
def launched(device: torch.device) -> Iterator[tuple[Ranks, torch.device]]:
    """For a command: joins the others if torchrun started it, each on a GPU of its own."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Ranks(), device
        return
    if device.type == "cuda":
        wanted, present = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
        if wanted > present or (wanted > 1 and device.index is not None):
            raise ValueError(
                f"device: {wanted} processes need cuda, with no number, and a GPU each;"
                f" this machine has {present}"
            )
        device = torch.device("cuda", device.index or int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Ranks(distributed.group.WORLD), device
    finally:
        distributed.destroy_process_group()
