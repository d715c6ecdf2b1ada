"""FastBlend's options for its matcher, which it calls an `ebsynth_config`, as our settings."""

from dataclasses import replace
from typing import Any

import torch

from .._plugin import choose_device
from .._runtime import as_int
from .._settings import Settings

Config = dict[str, Any]  # the keyword arguments of `settings_and_device`


def _device_for(gpu_id: int) -> torch.device:
    """That GPU, or the CPU if there is none."""
    device = choose_device(None)
    if device.type == "cpu":
        return device
    return torch.device("cuda", as_int("gpu_id", gpu_id, 0, torch.cuda.device_count() - 1))


def settings_and_device(
    minimum_patch_size: int,
    threads_per_block: int = 8,
    num_iter: int = 5,
    gpu_id: int = 0,
    guide_weight: float = 10.0,
    tracking_window_size: int = 0,
    initialize: Any = "identity",
) -> tuple[Settings, torch.device]:
    """`threads_per_block` is ignored, and the seed is drawn from torch's generator."""
    is_known = isinstance(initialize, str) and initialize in ("identity", "random")
    if not is_known:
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
    return settings, _device_for(gpu_id)
