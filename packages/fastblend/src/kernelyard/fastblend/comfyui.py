"""Two nodes for ComfyUI. To add them, put a file with this line in its folder `custom_nodes`:

from kernelyard.fastblend.comfyui import *
"""

import importlib
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ._frames import resized
from ._matching.cancelling import cancelled_by
from ._settings import DEFAULTS, Settings
from ._video.cuts import Cuts
from ._video.deflicker import MODES, Mode, iter_deflicker
from ._video.interpolate import iter_interpolate

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]

_SHARED_OPTIONS = {
    "patch_size": ("INT", {"default": DEFAULTS.patch_size, "min": 3, "max": 31, "step": 2}),
    "temporal_weight": (
        "FLOAT",
        {"default": DEFAULTS.temporal_weight, "min": 0, "max": 100, "step": 0.1},
    ),
    "detect_cuts": ("BOOLEAN", {"default": True}),
}
_SHARED_OPTIONAL = {
    "mask": ("MASK", {"tooltip": "White where the frames may change"}),
    "extra_guide": ("IMAGE", {"tooltip": "Depth, edges or segmentation, a picture for each frame"}),
    "extra_weight": ("FLOAT", {"default": 1.0, "min": 0, "max": 100, "step": 0.1}),
}


def _one_for_each(name: str, images: Tensor, clip: Tensor) -> list[Tensor]:
    """An IMAGE that has a picture for each frame of a clip, at that clip's size."""
    if len(images) != len(clip):
        raise ValueError(
            f"{name}: expected {len(clip)} pictures, one for each frame, got {len(images)}"
        )
    return [resized(each.float(), clip.shape[1:3]) for each in images]


def _masks(mask: Tensor, count: int, size: Sequence[int]) -> list[Tensor]:
    """A MASK for `count` frames, at this size."""
    pictures = mask.reshape(-1, *mask.shape[-2:], 1) if mask.dim() < 4 else mask
    if len(pictures) not in (1, count):
        raise ValueError(
            f"mask: expected 1 picture or {count}, one for each frame, got {len(pictures)}"
        )
    if not mask.any():  # not `warnings`, which would say it only once while the server runs
        logging.getLogger(__name__).warning(
            "mask: it is black everywhere, so no frame may change. Load Image gives such a mask"
            " for a picture with no alpha; Convert Image to Mask reads a black and white one."
        )
    return [resized(each.float(), size) for each in pictures]


def _job_options(
    clip: Tensor,
    result_size: Sequence[int],
    *,
    patch_size: int,
    temporal_weight: float,
    detect_cuts: bool,
    mask: Tensor | None = None,
    extra_guide: Tensor | None = None,
    extra_weight: float = 1.0,
) -> dict[str, Any]:
    """The nodes' shared inputs, as arguments of `deflicker` and `interpolate`."""
    device = importlib.import_module("comfy.model_management").get_torch_device()
    cuts: Cuts = "detect" if detect_cuts else []
    extra_guides = []
    if extra_guide is not None:
        pictures = _one_for_each("extra_guide", extra_guide, clip)
        extra_guides.append(([each.clamp(0, 1) for each in pictures], extra_weight))
    return {
        "settings": Settings(patch_size=patch_size, temporal_weight=temporal_weight),
        "cuts": cuts,
        "mask": None if mask is None else _masks(mask, len(clip), result_size),
        "extra_guides": extra_guides,
        "device": None if device.type == "cuda" else "cpu",
        "dtype": torch.float32,
    }


def _collected(frames: Iterator[Tensor], count: int) -> tuple[Tensor]:
    """The node's IMAGE. ComfyUI is told of each frame, and can cancel the job at any time."""
    management = importlib.import_module("comfy.model_management")
    progress = importlib.import_module("comfy.utils").ProgressBar(count)
    images = torch.empty(0)
    with cancelled_by(management.throw_exception_if_processing_interrupted):
        for number, frame in enumerate(frames):
            if number == 0:
                images = frame.new_empty((count, *frame.shape))
            torch.clamp(frame, 0, 1, out=images[number])
            progress.update(1)
    return (images,)


def _key_frames(text: str, key_count: int, frame_count: int) -> list[int]:
    """The listed frames or, if none are, frames spread evenly from the first to the last."""
    if key_count > frame_count:
        raise ValueError(
            f"keys: expected at most {frame_count}, as original has that many frames,"
            f" got {key_count}"
        )
    words = re.findall(r"[^,\s]+", text)
    if not all(re.fullmatch("-?[0-9]+", word) for word in words):
        raise ValueError(f"key_frames: expected numbers such as 0, 12, -1, got {text!r}")
    numbers = [int(word) for word in words] or [
        round(key * (frame_count - 1) / max(1, key_count - 1)) for key in range(key_count)
    ]
    if not all(-frame_count <= number < frame_count for number in numbers):
        raise ValueError(f"key_frames: there are only {frame_count} frames, from 0; got {text!r}")
    numbers = [number % frame_count for number in numbers]
    if not len(numbers) == len(set(numbers)) == key_count:
        raise ValueError(f"key_frames: expected {key_count} different frames, one for each key")
    return numbers


class _Node:
    RETURN_TYPES = ("IMAGE",)
    FUNCTION = "run"
    CATEGORY = "kernelyard"


class _Deflicker(_Node):
    DESCRIPTION = "Steadies flickering frames by the motion of their original, or by their own."

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {
            "required": {
                "images": ("IMAGE",),
                "mode": (list(MODES),),
                "window": (
                    "INT",
                    {"default": 15, "min": 0, "max": 1000, "tooltip": "Frames on each side"},
                ),
                **_SHARED_OPTIONS,
            },
            "optional": {"original": ("IMAGE",), **_SHARED_OPTIONAL},
        }

    def run(
        self, images: Tensor, mode: Mode, window: int, original: Tensor | None = None, **shared: Any
    ) -> tuple[Tensor]:
        guide = images if original is None else _one_for_each("original", original, images)
        style = None if original is None else images
        options = _job_options(images, images.shape[1:3], **shared)
        frames = iter_deflicker(guide, style, mode=mode, window=window, **options)
        return _collected(frames, len(images))


class _Keyframes(_Node):
    DESCRIPTION = "Carries the paint of a few keyframes through all the frames, at the keys' size."

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        tooltip = "The keys' frames, from 0; -1 is the last. If empty, they are spread evenly."
        return {
            "required": {
                "original": ("IMAGE",),
                "keys": ("IMAGE",),
                "key_frames": ("STRING", {"default": "", "tooltip": tooltip}),
                **_SHARED_OPTIONS,
            },
            "optional": _SHARED_OPTIONAL,
        }

    def run(self, original: Tensor, keys: Tensor, key_frames: str, **shared: Any) -> tuple[Tensor]:
        numbers = _key_frames(key_frames, len(keys), len(original))
        keyframes = dict(zip(numbers, keys, strict=True))
        options = _job_options(original, keys.shape[1:3], **shared)
        frames = iter_interpolate(original, keyframes, size="keys", **options)
        return _collected(frames, len(original))


NODE_CLASS_MAPPINGS = {"KernelyardDeflicker": _Deflicker, "KernelyardKeyframes": _Keyframes}
NODE_DISPLAY_NAME_MAPPINGS = {
    "KernelyardDeflicker": "Deflicker (Kernelyard)",
    "KernelyardKeyframes": "Keyframes (Kernelyard)",
}
