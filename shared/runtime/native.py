"""Calls into a plugin's compiled module."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined, unused-ignore]

# The private call is twenty times faster than the public one.
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
)


def _capsule(tensor: Tensor) -> Any:
    """Kernels assume dense tensors that start on a 16-byte boundary."""
    if not tensor.is_contiguous() or tensor.data_ptr() % 16:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    return to_dlpack(tensor)


class Native:
    """A plugin's `_C`, run on torch's current stream or with torch's thread count."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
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

    def run(self, kernel: Callable[..., None], device: torch.device, *arguments: object) -> None:
        """Calls `kernel`. Tensors that it writes must be fresh, or it would write to a copy."""
        passed = [_capsule(a) if isinstance(a, Tensor) else a for a in arguments]
        if device.type == "cpu":
            kernel((-1, 0, torch.get_num_threads(), None), *passed)
            return

        scratch: list[Tensor] = []

        def allocate(size: int) -> int:
            scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
            return scratch[-1].data_ptr()

        index = device.index
        with torch.cuda.device(index):
            call = (index, _current_stream(index), 1, allocate)
            if index not in self._usable_gpus:
                self._require_cuda_build()
                self._module.check_device(call)
                self._usable_gpus.add(index)
            kernel(call, *passed)

    def take_deferred_flag(self, device: torch.device) -> int:
        flag = torch.empty(1, dtype=torch.int32, device=device)
        self.run(self._module.take_deferred_flag, flag.device, flag)
        return int(flag.item())

    def devices_used(self) -> list[torch.device]:
        return [torch.device("cpu"), *(torch.device("cuda", i) for i in sorted(self._usable_gpus))]

    def _require_cuda_build(self) -> None:
        if not self._module.cuda_archs:
            raise RuntimeError(
                f"{self._module.__name__.removesuffix('._C')} is a CPU-only build "
                "(KERNELYARD_CUDA=0) and cannot take CUDA tensors: move them to the CPU, "
                "or reinstall it without that setting"
            )
