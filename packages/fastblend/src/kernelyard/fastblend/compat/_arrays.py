"""Arrays of torch, NumPy or CuPy, and FastBlend's options."""

import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._frames import as_tensor
from .._plugin import choose_device
from .._runtime import as_int
from .._settings import Settings

Array = Any


def borrowed(name: str, array: Array) -> Tensor:
    """It shares the array's memory, where the array can be written at all."""
    on_gpu = not isinstance(array, Tensor) and hasattr(array, "__cuda_array_interface__")
    flags = getattr(array, "flags", None)
    if on_gpu or (getattr(flags, "writeable", False) and min(array.strides, default=0) >= 0):
        return torch.from_dlpack(array)  # type: ignore[attr-defined, unused-ignore]
    return as_tensor(name, array)


def like(array: Array, result: Tensor) -> Array:
    """The result, as that kind of array."""
    if isinstance(array, Tensor):
        return result
    if type(array).__module__.startswith("cupy"):
        return sys.modules["cupy"].from_dlpack(result)
    return result.cpu().numpy()


def device_for(gpu_id: int) -> torch.device:
    """That GPU, or the CPU if there is none."""
    device = choose_device(None)
    if device.type == "cpu":
        return device
    return torch.device("cuda", as_int("gpu_id", gpu_id, 0, torch.cuda.device_count() - 1))


def configured(
    minimum_patch_size: int, threads_per_block: int = 8, num_iter: int = 5, gpu_id: int = 0,
    guide_weight: float = 10.0, tracking_window_size: int = 0, initialize: Any = "identity",
) -> tuple[Settings, torch.device]:  # fmt: skip
    """From an `ebsynth_config`. The seed comes from torch's generator."""
    if initialize not in ("identity", "random"):
        raise NotImplementedError(
            f"initialize: expected 'identity' or 'random', got {initialize!r}"
        )
    settings = Settings.fastblend(
        patch_size=as_int("minimum_patch_size", minimum_patch_size, 1),
        iterations=as_int("num_iter", num_iter, 1),
        seed=int(torch.randint(2**62, (), device="cpu")),
    )
    tracking = as_int("tracking_window_size", tracking_window_size)
    settings = replace(
        settings, guide_weight=guide_weight, tracking=tracking, initialize=initialize
    )
    return settings, device_for(gpu_id)
