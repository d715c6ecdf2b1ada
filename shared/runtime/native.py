"""Connects a plugin's compiled module to torch, and says which devices it can use."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined, unused-ignore]

from . import torch_internals

_CPU = -1  # in place of a GPU's number


class TorchFunctions(NamedTuple):
    """What the compiled module calls, since it does not link torch. See kernelyard/torch.h."""

    exchange_api: object
    """The capsule of DLPack's C functions, or None."""
    to_dlpack: Callable[[Tensor], object]
    dense_copy: Callable[[Tensor], Tensor]
    thread_count: Callable[[], int]
    current_stream: Callable[[int], int]
    """From a GPU's number to its stream's handle."""
    enter_device: Callable[[int], Any]
    """Makes a GPU the current one, and returns what `leave_device` needs to undo that."""
    leave_device: Callable[[Any], object]
    allocate: Callable[[int, int], int]
    """From a size in bytes and a stream's handle to an address on the current GPU."""
    release: Callable[[int], object]


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _as_device(given: Any) -> torch.device:
    try:
        return torch.device(given)
    except TypeError:
        raise TypeError(f"device: expected a device or its name, got {given!r}") from None


class Native:
    """A plugin's `_C`. Its kernels run on torch's current stream, or with torch's thread count."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        module.connect_torch(
            TorchFunctions(
                exchange_api=torch_internals.exchange_api,
                to_dlpack=to_dlpack,
                dense_copy=_dense_copy,
                thread_count=torch.get_num_threads,
                current_stream=torch_internals.current_stream,
                enter_device=torch_internals.enter_device,
                leave_device=torch_internals.leave_device,
                allocate=torch_internals.allocate,
                release=torch_internals.release,
            )
        )

    def backend(self, device: torch.device | str = "cpu") -> str:
        """Names the kernels that tensors on `device` get: "cuda", or "cpu (SIMD level)"."""
        kind = _as_device(device).type
        if kind == "cpu":
            return f"cpu ({self._module.simd_level()})"
        if kind != "cuda":
            raise ValueError(f"device: expected cpu or cuda, got {device}")
        self._module.require_cuda_build()
        return "cuda"

    def choose_device(
        self, given: torch.device | str | None, like: Tensor | None = None
    ) -> torch.device:
        """The device for a job. By default it is the GPU of `like`, else any GPU, else the CPU."""
        if given is None:
            if like is not None and like.is_cuda:
                return like.device
            given = "cuda" if self._module.cuda_archs and torch.cuda.is_available() else "cpu"
        try:
            device = _as_device(given)
        except RuntimeError:
            device = None
        if device is None or device.type not in ("cpu", "cuda"):
            raise ValueError(f"device: expected cpu or cuda, got {given}")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"device: {given} is not among this machine's {torch.cuda.device_count()} GPUs"
            )
        return device

    def check_gpu(self, gpu: int) -> None:
        """Raises RuntimeError, with the cause, unless this build's kernels can run on the GPU."""
        if gpu not in self._module.used_gpus():
            self._module.take_deferred_flag(gpu)  # any first call makes the check

    def take_deferred_flags(self) -> dict[str, int]:
        """Waits for each device that the plugin has used, then reads and clears its flag."""
        flags = {"cpu": self._module.take_deferred_flag(_CPU)}
        for gpu in sorted(self._module.used_gpus()):
            torch.cuda.synchronize(gpu)
            flags[f"cuda:{gpu}"] = self._module.take_deferred_flag(gpu)
        return flags
