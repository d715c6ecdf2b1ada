"""FastBlend as diffsynth 1.1.9 has it, on its benchmark settings."""

import importlib
import importlib.util
import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from ..harness import NotInstalled, Run, Unavailable

WINDOW = 7
KEYS = {"keyframes": [0, 16, 31], "one key": [16]}
CONFIG = {
    "minimum_patch_size": 5,
    "threads_per_block": 8,
    "num_iter": 5,
    "gpu_id": 0,
    "guide_weight": 10.0,
    "initialize": "identity",
    "tracking_window_size": 0,
}
_KERNELS = {
    "remap": "remapping_kernel",
    "patch_error": "patch_error_kernel",
    "pairwise_patch_error": "pairwise_patch_error_kernel",
}


class _Runner(NamedTuple):
    module: str
    name: str
    batch: int
    changes: dict[str, int]  # to CONFIG


_RUNNERS = {
    "fast": _Runner("fast", "FastModeRunner", 8, {}),
    "balanced": _Runner("balanced", "BalancedModeRunner", 8, {}),
    "accurate": _Runner("accurate", "AccurateModeRunner", 15, {}),
    "keyframes": _Runner("interpolation", "InterpolationModeRunner", 8, {"minimum_patch_size": 15}),
    "one key": _Runner(
        "interpolation",
        "InterpolationModeSingleFrameRunner",
        8,
        {"minimum_patch_size": 15, "tracking_window_size": 1},
    ),
}
MODES = list(_RUNNERS)


def upstream(module: str) -> ModuleType:
    """One of its modules, without the `__init__` files, which import a whole diffusion stack."""
    if "diffsynth" not in sys.modules:
        spec = importlib.util.find_spec("diffsynth")
        if not spec or not spec.submodule_search_locations or not importlib.util.find_spec("cupy"):
            raise NotInstalled("diffsynth 1.1.9 and CuPy are not both installed")
        root = spec.submodule_search_locations[0]
        for name, folder in [("", ""), (".extensions.FastBlend", "/extensions/FastBlend")]:
            package = sys.modules[f"diffsynth{name}"] = ModuleType(f"diffsynth{name}")
            package.__path__ = [root + folder]
        sys.modules.setdefault("gradio", SimpleNamespace(Progress=lambda **_: None))  # type: ignore[arg-type]
    return importlib.import_module(f"diffsynth.extensions.FastBlend.{module}")


def runs_on(device: torch.device) -> bool:
    try:
        return device.type == "cuda" and bool(upstream("patch_match"))
    except Unavailable:
        return False


def kernel_call(name: str, inputs: tuple[Tensor, ...], patch_size: int, pad_size: int) -> Run:
    """A launch of its CuPy kernel that does what our function `name` does."""
    image, nnf = inputs[:2]
    if not image.is_cuda:
        raise Unavailable("diffsynth needs a GPU")
    kernel = getattr(upstream("cupy_kernels"), _KERNELS[name])
    batch, height, width, _ = nnf.shape
    grid = (math.ceil(height / 8), math.ceil(width / 8), batch)
    arguments = (height, width, 3, patch_size, pad_size, *(x.data_ptr() for x in inputs))

    def run() -> Tensor:
        # Its remap adds to what the buffer holds.
        result = torch.zeros_like(image) if name == "remap" else image.new_empty(nnf.shape[:3])
        kernel(grid, (8, 8), (*arguments, result.data_ptr()))
        return result

    return run


def seed_peer(seed: int) -> None:
    upstream("patch_match").cp.random.seed(seed)


class _Frames(list[Any]):
    def raw_data(self) -> list[Any]:
        return list(self)


def in_memory(mode: str, guide: Tensor, style: Tensor) -> Tensor:
    """Its runners write PNGs. Here they are handed something that keeps the frames instead."""
    module, runner, batch, changes = _RUNNERS[mode]
    frames: dict[str, Any] = {}
    keeper = SimpleNamespace(
        fromarray=lambda frame: SimpleNamespace(save=lambda path: frames.update({path: frame}))
    )
    run, guides = getattr(upstream(f"runners.{module}"), runner)().run, _Frames(guide.numpy())
    with patch.object(upstream(f"runners.{module}"), "Image", keeper):
        if keys := KEYS.get(mode):
            run(guides, list(style[keys].numpy()), keys, batch, CONFIG | changes, save_path="")
        else:
            run(guides, _Frames(style.numpy()), batch, WINDOW, CONFIG, save_path="")
    return torch.from_numpy(np.stack([frames[path] for path in sorted(frames)]))


def front_end(mode: str, inputs: Sequence[Path], output: Path) -> None:
    """From two videos, or from folders of frames and of keys, to PNGs and a video."""
    api, batch = upstream("api"), _RUNNERS[mode].batch
    guide, style = map(str, inputs)
    config: dict[str, Any] = CONFIG | _RUNNERS[mode].changes
    names = "minimum_patch_size", "num_iter", "guide_weight", "initialize"
    options, tracking = [config[name] for name in names], config["tracking_window_size"]
    with redirect_stdout(sys.stderr):  # its messages would break the table
        if mode in KEYS:
            api.interpolate_video(guide, style, str(output), 20, batch, tracking, *options)
        else:
            api.smooth_video(
                guide, "", style, "", mode.title(), WINDOW, batch, 0, str(output), 20, *options
            )
