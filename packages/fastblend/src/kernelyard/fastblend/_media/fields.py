"""Interlaced frames, whose even and odd rows show two different moments.

Woven, the two fields would be matched and averaged into each other. So a job gets each frame with
one field above the other. A patch then lies in one field, and finds the same field of other frames.
"""

import torch
from torch import Tensor


def fields_apart(frame: Tensor) -> Tensor:
    return torch.cat([frame[::2], frame[1::2]])


def fields_woven(frame: Tensor) -> Tensor:
    """Undoes `fields_apart`."""
    woven = torch.empty_like(frame)
    woven[::2], woven[1::2] = frame.chunk(2)
    return woven
