"""Moving frames to the device that works on them, and back, while that device stays busy."""

from collections import deque
from collections.abc import Iterator, Sized
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor

from ._frames import is_in_memory

# Results wait on their way to the host, so that the GPU has its next work before anyone blocks.
_MOST_WAITING_FRAMES = 16
_MOST_WAITING_BYTES = 2**26


def _pinned_like(frame: Tensor) -> Tensor:
    return torch.empty(frame.shape, dtype=frame.dtype, device="cpu", pin_memory=True)


def uploaded(frame: Tensor, device: torch.device) -> Tensor:
    """Copies a frame to `device` without waiting for the GPU.

    It copies even a frame that is already there, since a reader may fill the same buffer again.
    """
    if frame.is_cpu and device.type == "cuda":
        return _pinned_like(frame).copy_(frame).to(device, non_blocking=True)
    return frame.to(device, copy=True)


def delivered(frames: Iterator[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Yields each frame on `device`. From a GPU to the host, it runs a few frames behind.

    Those frames are in pinned memory, and so must not pile up: see `unpinned` and `stacked`.
    """
    waiting: deque[tuple[Tensor, Any]] = deque()

    def oldest() -> Tensor:
        pinned, arrival = waiting.popleft()
        arrival.synchronize()
        return pinned

    for frame in frames:
        if not (frame.is_cuda and device.type == "cpu"):
            yield frame.to(device)
            continue
        pinned = _pinned_like(frame).copy_(frame, non_blocking=True)
        stream: Any = torch.cuda.current_stream(frame.device)
        waiting.append((pinned, stream.record_event()))
        if len(waiting) > min(_MOST_WAITING_FRAMES, max(1, _MOST_WAITING_BYTES // frame.nbytes)):
            yield oldest()
    while waiting:
        yield oldest()


def unpinned(frames: Iterator[Tensor]) -> Iterator[Tensor]:
    """Frames from `delivered` that the caller may keep."""
    for frame in frames:
        yield (
            frame.clone()
            if frame.is_cpu and torch.cuda.is_initialized() and frame.is_pinned()
            else frame
        )


def stacked(frames: Iterator[Tensor], guide: object) -> Tensor:
    """All the frames from `delivered`, one for each of `guide`'s, as [n, H, W, C]."""
    first = next(frames, None)
    if first is None:
        raise ValueError("guide: expected at least one frame")
    if not is_in_memory(guide):
        return torch.stack(list(unpinned(chain([first], frames))))
    result = first.new_empty((len(cast("Sized", guide)), *first.shape))
    for row, frame in zip(result, chain([first], frames), strict=True):
        row.copy_(frame)
    return result
