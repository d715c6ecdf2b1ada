"""Cutting an equirectangular panorama into the six pinhole faces of a cube."""

import math
from pathlib import PurePosixPath

import torch

from .resampling import WRAPPED_COLUMNS, StandIn, pixel_rays
from .shots import PANORAMA, Lens, Shot, Size

# Each face's right, down and forward, in the axes of the camera that sees the panorama's middle.
_FACES = {
    "front": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "right": ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    "back": ((-1, 0, 0), (0, 1, 0), (0, 0, -1)),
    "left": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
    "up": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "down": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
}


def face_side(panorama_width: int) -> int:
    """In pixels. At its centre, a face of this size has the detail of the panorama's horizon."""
    return max(1, round(panorama_width / math.pi))


def view_name(shot: Shot, face: str | None) -> str:
    """Such as "a_left.jpg", for a face of "a.jpg"."""
    suffix = PurePosixPath(shot.name).suffix
    return f"{shot.name.removesuffix(suffix)}_{face}{suffix}" if face else shot.name


def view_names(shot: Shot) -> list[str]:
    """Those of all the views that a shot gives."""
    is_panorama = shot.lens.model == PANORAMA
    return [view_name(shot, face) for face in _FACES] if is_panorama else [shot.name]


def faces_for(lens: Lens, size: Size) -> list[StandIn]:
    """The faces of a lens's panoramas at this size."""
    if abs(lens.width - 2 * lens.height) > 2:
        shape = f"{lens.width}x{lens.height}"
        raise ValueError(f"a whole panorama is twice as wide as it is high, but this is {shape}")
    width, _ = size
    side = face_side(width)
    half = side / 2
    intrinsics = torch.tensor([[half, 0, half], [0, half, half], [0, 0, 1]], dtype=torch.float64)
    rays = pixel_rays(intrinsics, side, side)
    unwrapped_share = width / (width + 2 * WRAPPED_COLUMNS)

    faces = []
    for face, axes in _FACES.items():
        rotation = torch.eye(4, dtype=torch.float64)
        rotation[:3, :3] = torch.tensor(axes)
        x, y, z = (rays @ rotation[:3, :3]).unbind(2)
        across = torch.atan2(x, z) / math.pi * unwrapped_share
        down = torch.atan2(y, torch.hypot(x, z)) / (math.pi / 2)
        sources = torch.stack([across, down], 2).float()
        faces.append(StandIn(intrinsics.float(), side, side, sources, face=face, rotation=rotation))
    return faces
