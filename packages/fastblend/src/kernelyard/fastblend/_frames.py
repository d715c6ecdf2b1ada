"""Frames as users hold them, and as the matcher takes them.

A picture is whatever a user gives. A frame is [H, W, C] in 8 bits, and a deep frame may also be
uint16, or float32 in which 1 is white. Results in between are floats on the 8-bit scale, called
levels. Every conversion among these is made here.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._limits import MAX_SIDE
from ._runtime import dtype_name

Picture = Any  # a tensor, an array or a PIL image: [H, W] or [H, W, C]
Frames = Iterable[Picture]
_Item = TypeVar("_Item")

FRAME_DTYPE = torch.uint8
FRAME_BITS = 8
WHITE = 255  # the highest level

UINT16_PER_LEVEL = (2**16 - 1) // WHITE
_RESULT_DTYPES = (FRAME_DTYPE, torch.uint16, torch.float32)
_MOST_HIGH_RANGE = 2**16  # times white; all that a half float holds
_PLAIN_PIL_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "F")  # NumPy reads these as they are meant


def round_to_frame(levels: Tensor, *, clamp: bool = True) -> Tensor:
    """Rounds floats to a dense frame. A mean of frames is in range, and needs no `clamp`."""
    levels = levels.round()
    if clamp:
        levels.clamp_(0, WHITE)
    return levels.to(FRAME_DTYPE, memory_format=torch.contiguous_format)


def as_levels(frame: Tensor) -> Tensor:
    """A deep frame as levels."""
    if frame.dtype == torch.uint16:
        return frame.float().div_(UINT16_PER_LEVEL)
    return frame * WHITE if frame.is_floating_point() else frame.float()


def from_levels(levels: Tensor, dtype: torch.dtype) -> Tensor:
    """Levels as a dense, deep frame. Only floats keep what is past black or white."""
    if dtype == FRAME_DTYPE:
        return round_to_frame(levels)
    if dtype == torch.uint16:
        steps = levels.clamp(0, WHITE).mul_(UINT16_PER_LEVEL).round_()
        return steps.to(dtype, memory_format=torch.contiguous_format)
    return (levels / WHITE).contiguous()


def in_dtype(frame: Tensor, dtype: torch.dtype) -> Tensor:
    """A deep frame in another of the three dtypes."""
    return frame if frame.dtype == dtype else from_levels(as_levels(frame), dtype)


def as_style(frame: Tensor, result_dtype: torch.dtype) -> Tensor:
    """A deep frame as the matcher copies from it: in 8 bits if the result is, or else levels."""
    return in_dtype(frame, FRAME_DTYPE) if result_dtype == FRAME_DTYPE else as_levels(frame)


def require_result_dtype(dtype: object) -> None:
    if not any(dtype is each for each in _RESULT_DTYPES):
        kind = ValueError if isinstance(dtype, torch.dtype) else TypeError
        raise kind(f"dtype: expected torch.uint8, torch.uint16 or torch.float32, got {dtype!r}")


def resized(frame: Tensor, size: Sequence[int]) -> Tensor:
    """A deep frame at another height and width."""
    if tuple(frame.shape[:2]) == tuple(size):
        return frame
    planes = as_levels(frame).movedim(2, 0)[None]
    planes = torch.nn.functional.interpolate(planes, tuple(size), mode="bicubic", antialias=True)
    return from_levels(planes[0].movedim(0, 2), frame.dtype)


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


def as_deep_frame(name: str, picture: Picture, *, high_range: bool = False) -> Tensor:
    """Checks a picture of uint8, uint16, booleans or floats in 0..1, and makes it a deep frame.

    With `high_range`, floats may lie far past black and white.
    """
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
    if frame.dtype in (FRAME_DTYPE, torch.uint16):
        return frame
    if frame.dtype == torch.bool:
        return frame.to(FRAME_DTYPE) * WHITE
    if not frame.is_floating_point():
        raise TypeError(f"{name}: expected dtype uint8, uint16 or a float, got {dtype_name(frame)}")
    frame = frame.float()
    # A network's output may overshoot, so -0.5 to 1.5 is let through. NaN is not.
    least, most = map(float, frame.aminmax())
    low, high = (-_MOST_HIGH_RANGE, _MOST_HIGH_RANGE) if high_range else (-0.5, 1.5)
    if not low <= least <= most <= high:
        expected = f"within ±{_MOST_HIGH_RANGE}" if high_range else "in 0..1"
        raise ValueError(f"{name}: expected floats {expected}, got {least:g} to {most:g}")
    return frame


def as_frame(name: str, picture: Picture) -> Tensor:
    """`as_deep_frame`, rounded to 8 bits."""
    return in_dtype(as_deep_frame(name, picture), FRAME_DTYPE)


def frame_from_levels(name: str, picture: Picture) -> Tensor:
    """`as_frame` for a picture whose values run to 255 whatever its dtype, as FastBlend's do."""
    levels = as_tensor(name, picture)
    return as_frame(name, levels if levels.dtype == FRAME_DTYPE else round_to_frame(levels.float()))


def frames_of(name: str, pictures: Frames, *, high_range: bool = False) -> Iterator[Tensor]:
    """Yields each picture as a deep frame, and checks that all have one shape."""
    if isinstance(pictures, (str, bytes)) or not isinstance(pictures, Iterable):
        raise TypeError(f"{name}: expected a sequence of frames, got {type(pictures).__name__}")
    shape = None
    for number, picture in enumerate(pictures):
        frame = as_deep_frame(f"{name}[{number}]", picture, high_range=high_range)
        if shape is None:
            shape = frame.shape
        elif frame.shape != shape:
            raise ValueError(
                f"{name}[{number}]: expected shape {list(shape)}, got {list(frame.shape)}"
            )
        yield frame


def is_in_memory(pictures: object) -> bool:
    """Whether a clip is a list or an array, which has a length and costs nothing to read again."""
    return isinstance(pictures, (list, tuple)) or hasattr(pictures, "shape")


def require_guides_size(name: str, frame: Tensor, guide: Tensor) -> None:
    if frame.shape[:2] != guide.shape[:2]:
        wanted, got = list(guide.shape[:2]), list(frame.shape[:2])
        raise ValueError(f"{name}: expected the guide's size, {wanted}, got {got}")


def beside_guide(
    name: str, guides: Iterable[_Item], frames: Iterator[Tensor]
) -> Iterator[tuple[_Item, Tensor]]:
    """`zip`, with a check that a clip is as long as its guide."""
    count = 0
    for guide in guides:
        if (frame := next(frames, None)) is None:
            raise ValueError(f"{name}: expected as many frames as guide; {name} has only {count}")
        yield guide, frame
        count += 1
    if next(frames, None) is not None:
        raise ValueError(f"{name}: expected as many frames as guide; guide has only {count}")


def twice(items: Iterable[_Item]) -> tuple[Iterator[_Item], Iterator[_Item]]:
    """`itertools.tee`, but an item is let go once both have read it. That keeps blocks of 57."""
    source = iter(items)
    queues: tuple[deque[_Item], ...] = deque(), deque()

    def reader(own: deque[_Item]) -> Iterator[_Item]:
        while True:
            if not own:
                for queue, item in product(queues, islice(source, 1)):
                    queue.append(item)
            if not own:
                return
            yield own.popleft()

    return reader(queues[0]), reader(queues[1])
