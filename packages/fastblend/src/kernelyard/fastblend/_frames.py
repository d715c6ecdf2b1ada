"""Frames as users hold them, and as the matcher takes them.

A picture is whatever a user gives. A frame is [H, W, C] in 8 bits. Results in between are floats
on the frames' scale, called levels. Every conversion to 8 bits and back is made here.
"""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from ._limits import MAX_SIDE
from ._runtime import dtype_name

Picture = Any  # a tensor, an array or a PIL image: [H, W] or [H, W, C]
Frames = Iterable[Picture]

FRAME_DTYPE = torch.uint8
FRAME_BITS = 8
WHITE = 255  # the highest level

_UINT16_PER_LEVEL = (2**16 - 1) // WHITE
_PLAIN_PIL_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "F")  # NumPy reads these as they are meant


def round_to_frame(levels: Tensor, *, clamp: bool = True) -> Tensor:
    """Rounds floats to a dense frame. A mean of frames is in range, and needs no `clamp`."""
    levels = levels.round()
    if clamp:
        levels.clamp_(0, WHITE)
    return levels.to(FRAME_DTYPE, memory_format=torch.contiguous_format)


def as_fractions(frame: Tensor) -> Tensor:
    """A frame as floats in 0..1."""
    return frame.float() / WHITE


def _in_plain_mode(image: Any) -> Any:
    """Resolves a PIL image's palette, colour space or byte order."""
    if image.mode in _PLAIN_PIL_MODES:
        return image
    if "transparency" in image.info or image.mode in ("PA", "La", "RGBa"):
        return image.convert("RGBA")
    if image.mode == "1":
        return image.convert("L")
    return image.convert("I;16" if image.mode.startswith("I") else "RGB")


def is_pil_image(picture: object) -> bool:
    """Tells without importing Pillow, which may not be installed."""
    return hasattr(picture, "getbands")


def as_tensor(name: str, picture: Picture) -> Tensor:
    """A picture as a tensor of its own dtype and shape. Errors call it `name`."""
    if isinstance(picture, Tensor):
        return picture.detach()
    if is_pil_image(picture):
        picture = _in_plain_mode(picture)
    if not hasattr(picture, "__array_interface__"):
        raise TypeError(
            f"{name}: expected a tensor, an array or a PIL image, got {type(picture).__name__}"
        )
    import numpy  # whoever has an array has NumPy

    array = numpy.asarray(picture)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name}: expected an array of numbers, got dtype {array.dtype}")
    # torch takes no foreign byte order, negative stride or read-only memory.
    native_order = array.dtype.newbyteorder("=")
    return torch.from_numpy(numpy.require(array, native_order, ["C_CONTIGUOUS", "WRITEABLE"]))


def as_frame(name: str, picture: Picture) -> Tensor:
    """Checks a picture of uint8, uint16, booleans or floats in 0..1, and makes it a frame."""
    frame = as_tensor(name, picture)
    if frame.dim() not in (2, 3) or not 0 < min(frame.shape) <= max(frame.shape) <= MAX_SIDE:
        raise ValueError(
            f"{name}: expected shape [H, W] or [H, W, C], each 1 to {MAX_SIDE},"
            f" got {list(frame.shape)}"
        )
    if frame.dim() == 2:
        frame = frame[..., None]
    height, _, channels = frame.shape
    if height <= 4 < channels:
        raise ValueError(f"{name}: expected the channels last, got shape {list(frame.shape)}")
    if frame.dtype == FRAME_DTYPE:
        return frame
    if frame.dtype == torch.uint16:
        return round_to_frame(frame.float() / _UINT16_PER_LEVEL, clamp=False)
    if not frame.is_floating_point() and frame.dtype != torch.bool:
        raise TypeError(f"{name}: expected dtype uint8, uint16 or a float, got {dtype_name(frame)}")
    frame = frame.float()
    # A network's output may overshoot, so -0.5 to 1.5 is let through. NaN is not.
    if not (frame - 0.5).abs().max() <= 1:
        raise ValueError(
            f"{name}: expected floats in 0..1, got {float(frame.min()):g} to {float(frame.max()):g}"
        )
    return round_to_frame(WHITE * frame)


def frame_from_levels(name: str, picture: Picture) -> Tensor:
    """`as_frame` for a picture whose values run to 255 whatever its dtype, as FastBlend's do."""
    levels = as_tensor(name, picture)
    return as_frame(name, levels if levels.dtype == FRAME_DTYPE else round_to_frame(levels.float()))


def frames_of(name: str, pictures: Frames) -> Iterator[Tensor]:
    """Yields each picture as a frame, and checks that all have one shape."""
    if isinstance(pictures, (str, bytes)) or not isinstance(pictures, Iterable):
        raise TypeError(f"{name}: expected a sequence of frames, got {type(pictures).__name__}")
    shape = None
    for number, picture in enumerate(pictures):
        frame = as_frame(f"{name}[{number}]", picture)
        if shape is None:
            shape = frame.shape
        elif frame.shape != shape:
            raise ValueError(
                f"{name}[{number}]: expected shape {list(shape)}, got {list(frame.shape)}"
            )
        yield frame


def require_guides_size(name: str, frame: Tensor, guide: Tensor) -> None:
    if frame.shape[:2] != guide.shape[:2]:
        wanted, got = list(guide.shape[:2]), list(frame.shape[:2])
        raise ValueError(f"{name}: expected the guide's size, {wanted}, got {got}")


def paired_frames(guides: Frames, styles: Frames) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields each guide with its style, and checks that the two agree in length and size."""
    pairs = zip_longest(frames_of("guide", guides), frames_of("style", styles))
    for number, (guide, style) in enumerate(pairs):
        if guide is None or style is None:
            shorter = "guide" if guide is None else "style"
            raise ValueError(
                f"style: expected as many frames as guide; {shorter} has only {number}"
            )
        require_guides_size("style", style, guide)
        yield guide, style


def uploaded(frame: Tensor, device: torch.device) -> Tensor:
    """Copies a frame to `device` without waiting for the GPU.

    It copies even a frame that is already there, since a reader may fill the same buffer again.
    """
    if frame.is_cpu and device.type == "cuda":
        pinned = torch.empty(frame.shape, dtype=frame.dtype, device="cpu", pin_memory=True)
        pinned.copy_(frame)
        return pinned.to(device, non_blocking=True)
    return frame.to(device, copy=True)


def stacked(frames: Iterator[Tensor]) -> Tensor:
    """All the frames of a result, as [n, H, W, C]."""
    results = list(frames)
    if not results:
        raise ValueError("guide: expected at least one frame")
    return torch.stack(results)
