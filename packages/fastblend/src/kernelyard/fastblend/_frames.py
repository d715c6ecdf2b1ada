"""Frames as users hold them, and their way to the device."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from ._limits import MAX_SIDE
from ._runtime import dtype_name

Picture = Any  # a tensor, an array or a PIL image: [H, W] or [H, W, C]
Frames = Iterable[Picture]

_PIL_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "F")  # those that NumPy reads as they are meant


def as_tensor(name: str, picture: Picture) -> Tensor:
    """With its own type and shape."""
    if isinstance(picture, Tensor):
        return picture.detach()
    if hasattr(picture, "getbands") and picture.mode not in _PIL_MODES:
        clear = "transparency" in picture.info or picture.mode in ("PA", "La", "RGBa")
        wanted = "L" if picture.mode == "1" else "I;16" if picture.mode[0] == "I" else "RGB"
        picture = picture.convert("RGBA" if clear else wanted)
    if not hasattr(picture, "__array_interface__"):
        raise TypeError(
            f"{name}: expected a tensor, an array or a PIL image, got {type(picture).__name__}"
        )
    import numpy  # whoever has an array has NumPy

    array = numpy.asarray(picture)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name}: expected an array of numbers, got dtype {array.dtype}")
    return torch.from_numpy(numpy.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def as_frame(name: str, picture: Picture) -> Tensor:
    """[H, W, C] uint8, from that, uint16, or floats in 0..1."""
    frame = as_tensor(name, picture)
    if frame.dim() not in (2, 3) or not 0 < min(frame.shape) <= max(frame.shape) <= MAX_SIDE:
        raise ValueError(
            f"{name}: expected shape [H, W] or [H, W, C], each 1 to {MAX_SIDE},"
            f" got {list(frame.shape)}"
        )
    frame = frame if frame.dim() == 3 else frame[..., None]
    if frame.shape[2] > max(4, frame.shape[0]) and frame.shape[0] <= 4:
        raise ValueError(f"{name}: expected the channels last, got shape {list(frame.shape)}")
    if frame.dtype == torch.uint8:
        return frame
    if frame.dtype == torch.uint16:
        return (frame.float() / 257).round().to(torch.uint8)
    if not frame.is_floating_point() and frame.dtype != torch.bool:
        raise TypeError(f"{name}: expected dtype uint8, uint16 or a float, got {dtype_name(frame)}")
    frame = frame.float()
    if not (frame - 0.5).abs().max() <= 1:  # a network's output may overshoot a little
        raise ValueError(
            f"{name}: expected floats in 0..1, got {float(frame.min()):g} to {float(frame.max()):g}"
        )
    return (255 * frame).round().clamp(0, 255).to(torch.uint8)


def frames_of(name: str, frames: Frames) -> Iterator[Tensor]:
    """Checked to be all of one shape."""
    if isinstance(frames, (str, bytes)) or not isinstance(frames, Iterable):
        raise TypeError(f"{name}: expected a sequence of frames, got {type(frames).__name__}")
    shape = None
    for number, picture in enumerate(frames):
        frame = as_frame(f"{name}[{number}]", picture)
        shape = shape or frame.shape
        if frame.shape != shape:
            raise ValueError(
                f"{name}[{number}]: expected shape {list(shape)}, got {list(frame.shape)}"
            )
        yield frame


def require_size(name: str, frame: Tensor, guide: Tensor) -> None:
    if frame.shape[:2] != guide.shape[:2]:
        wanted, got = list(guide.shape[:2]), list(frame.shape[:2])
        raise ValueError(f"{name}: expected the guide's size, {wanted}, got {got}")


def beside(
    guides: Iterator[Tensor], name: str, others: Iterator[Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    for number, (guide, other) in enumerate(zip_longest(guides, others)):
        if guide is None or other is None:
            shorter = "guide" if guide is None else name
            raise ValueError(
                f"{name}: expected as many frames as guide; {shorter} has only {number}"
            )
        require_size(name, other, guide)
        yield guide, other


def uploaded(frame: Tensor, device: torch.device) -> Tensor:
    """A copy, since a reader may fill the same buffer again. It does not wait for the GPU."""
    if frame.is_cpu and device.type == "cuda":
        staged = torch.empty(frame.shape, dtype=frame.dtype, pin_memory=True).copy_(frame)
        return staged.to(device, non_blocking=True)
    return frame.to(device, copy=True)


def collected(frames: Iterator[Tensor]) -> Tensor:
    results = list(frames)
    if not results:
        raise ValueError("guide: expected at least one frame")
    return torch.stack(results)
