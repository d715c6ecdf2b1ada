"""Calls into a plugin's compiled module."""

from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined, unused-ignore]

Kernel = Callable[..., int]

# The private call is twenty times faster than the public one.
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
)


def _export_copy(tensor: Tensor) -> object:
    return to_dlpack(tensor.detach().clone(memory_format=torch.contiguous_format))


class Native:
    """A plugin's `_C`, run on torch's current stream or with torch's thread count."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        module.set_exporters(to_dlpack, _export_copy)
        self._usable_gpus: set[int] = set()

    def backend(self, device: torch.device | str = "cpu") -> str:
        """Names the kernels that tensors on `device` get: "cuda", or "cpu (SIMD level)"."""
        kind = torch.device(device).type
        if kind == "cpu":
            return f"cpu ({self._module.simd_level()})"
        if kind != "cuda":
            raise ValueError(f"device: expected cpu or cuda, got {device}")
        self._require_cuda_build()
        return "cuda"

    def choose_device(
        self, given: torch.device | str | None, like: Tensor | None = None
    ) -> torch.device:
        """By default, where `like` is if that is a GPU; or else a GPU if there is one to use."""
        if given is None:
            if like is not None and like.is_cuda:
                return like.device
            given = "cuda" if self._module.cuda_archs and torch.cuda.is_available() else "cpu"
        try:
            device = torch.device(given)
        except RuntimeError:
            device = None
        if device is None or device.type not in ("cpu", "cuda"):
            raise ValueError(f"device: expected cpu or cuda, got {given}")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"device: {given} is not among this machine's {torch.cuda.device_count()} GPUs"
            )
        return device

    def run(self, kernel: Kernel, like: Tensor, *arguments: object, check: bool = False) -> int:
        """Calls `kernel` on the device of `like`.

        Tensors that it writes must be fresh, or it would write to a copy. With `check`, this waits
        for the kernel and returns the bits of its index flag; a graph capture puts that off.
        """
        index = like.get_device()
        if index < 0:
            return kernel((index, 0, torch.get_num_threads(), None, bool(check)), *arguments)

        stream = _current_stream(index)
        scratch: list[int] = []

        # `torch.cuda.caching_allocator_alloc` without its set-up: a tensor would cost far more.
        def allocate(size: int) -> int:
            scratch.append(torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream))
            return scratch[-1]

        previous = torch.cuda._exchange_device(index)  # `torch.cuda.device`, without its set-up
        try:
            call = (index, stream, 1, allocate, bool(check))
            if index not in self._usable_gpus:
                self._require_cuda_build()
                self._module.check_device(call)
                self._usable_gpus.add(index)
            return kernel(call, *arguments)
        finally:
            for address in scratch:
                torch._C._cuda_cudaCachingAllocator_raw_delete(address)
            torch.cuda._maybe_exchange_device(previous)

    def take_deferred_flags(self) -> dict[str, int]:
        """Waits for each device that the plugin has used, then reads and clears its flag."""
        flags = {}
        for device in ["cpu", *(f"cuda:{index}" for index in sorted(self._usable_gpus))]:
            if device != "cpu":
                torch.cuda.synchronize(device)
            flags[device] = self.run(self._module.take_deferred_flag, torch.empty(0, device=device))
        return flags

    def _require_cuda_build(self) -> None:
        if not self._module.cuda_archs:
            raise RuntimeError(
                f"{self._module.__name__.removesuffix('._C')} is a CPU-only build "
                "(KERNELYARD_CUDA=0) and cannot take CUDA tensors: move them to the CPU, "
                "or reinstall it without that setting"
            )
