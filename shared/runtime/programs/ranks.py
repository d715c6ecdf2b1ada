"""Sharing one job among the processes of `torch.distributed`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from .failures import is_out_of_memory

Group = Any  # a ProcessGroup, which a torch without `distributed` lacks
_TIMEOUT = timedelta(days=1)  # one process may find a capture's poses while the others wait


@contextmanager
def _communicating() -> Iterator[None]:
    """Turns the RuntimeError of a failed collective into an error that a command can report."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise ConnectionError("another process of the job has stopped") from error


class Ranks:
    """The processes of a group, or this process alone if there is no group.

    Every process must call the same methods in the same order, or the job hangs.
    """

    def __init__(self, group: Group | None = None) -> None:
        if group is not None and not isinstance(group, distributed.ProcessGroup):
            raise TypeError(f"group: expected a ProcessGroup, got {type(group).__name__}")
        self.group = group
        self.rank: int = 0 if group is None else group.rank()
        self.count: int = 1 if group is None else group.size()

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor, in place, by its sum over the processes."""
        if self.count > 1:
            with _communicating():
                pending = [
                    distributed.all_reduce(tensor, group=self.group, async_op=True)
                    for tensor in tensors
                ]
                for work in pending:
                    work.wait()

    def any(self, condition: bool, device: torch.device) -> bool:
        """Whether `condition` holds in any process. Blocks until every process has called it."""
        if self.count == 1:
            return condition
        total = torch.tensor([int(condition)], device=device)
        self.add_up([total])
        return bool(total)

    @contextmanager
    def first_ahead(self, device: torch.device) -> Iterator[None]:
        """The first process runs the block alone, and the others run it once that has finished."""
        if self.rank > 0:
            self._wait_for_all(device)
        yield
        if self.rank == 0:
            self._wait_for_all(device)

    def _wait_for_all(self, device: torch.device) -> None:
        self.any(False, device)

    def send_to_all(self, tensor: Tensor, owner: int) -> None:
        """Overwrites `tensor` in every process with that of the process whose rank is `owner`."""
        assert self.group is not None
        with _communicating():
            source = distributed.get_global_rank(self.group, owner)
            distributed.broadcast(tensor, source, self.group)

    def require_same(self, **values: object) -> None:
        """Raises ValueError in every process unless each value is equal in all of them.

        Processes that were given different inputs would otherwise hang, or mix two jobs.
        """
        if self.count > 1:
            gathered: list[Any] = [None] * self.count
            with _communicating():
                distributed.all_gather_object(gathered, values, self.group)
            for name, value in values.items():
                if any(others[name] != value for others in gathered):
                    raise ValueError(f"{name}: expected the same in every process of the group")


def _under_torchrun() -> bool:
    return distributed.is_available() and distributed.is_torchelastic_launched()


def device_of_process(device: torch.device) -> torch.device:
    """The job's device as this process uses it. Under torchrun each has a GPU of its own."""
    if device.type != "cuda" or not _under_torchrun():
        return device
    wanted, present = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if wanted > present or (wanted > 1 and device.index is not None):
        raise ValueError(
            f"device: {wanted} processes need cuda, with no number, and a GPU each;"
            f" this machine has {present}"
        )
    return torch.device("cuda", device.index or int(os.environ["LOCAL_RANK"]))


@contextmanager
def launched(device: torch.device) -> Iterator[tuple[Ranks, torch.device]]:
    """Joins the other processes of a command that torchrun started; otherwise runs it alone.

    Yields the processes, and the device for this one.
    """
    if not _under_torchrun():
        yield Ranks(), device
        return
    device = device_of_process(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield Ranks(distributed.group.WORLD), device
    finally:
        distributed.destroy_process_group()
