"""The lens and the pose of one frame of a `transforms.json`, in a capture or a camera path."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .pictures import size_of
from .shots import FOUR_RADIAL_TERMS, PANORAMA, Lens

_PINHOLES = ("OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
FISHEYE = "OPENCV_FISHEYE"
_DISTORTION_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # in the order of `distortion_params`
_OPENGL_TO_OPENCV = (1, -1, -1)  # the signs of a camera's axes

# One entry of the file's `frames`, over the values at its top level.
Frame = Mapping[str, Any]


def number_of(frame: Frame, key: str, default: float | None = None) -> float:
    """A finite number, which some exporters write as text. Without a default it must be there."""
    value = default if frame.get(key) is None else frame[key]
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{key}: expected a finite number, got {value!r:.40}")


def _focal_length(frame: Frame, axis: str, side: int) -> float | None:
    """In pixels, along the axis "x" or "y", if the frame gives it or a field of view."""
    if frame.get(f"fl_{axis}") is not None:
        return number_of(frame, f"fl_{axis}")
    if frame.get(f"camera_angle_{axis}") is None:
        return None
    angle = number_of(frame, f"camera_angle_{axis}")
    if not 1e-6 < angle < math.pi:
        raise ValueError(f"camera_angle_{axis}: expected radians below pi, got {angle}")
    return side / (2 * math.tan(angle / 2))


def _distortion(frame: Frame) -> list[float]:
    """The `_DISTORTION_TERMS`, from the frame's list of them if it has one. Absent ones are 0."""
    terms = [number_of(frame, name, 0) for name in _DISTORTION_TERMS]
    if isinstance(listed := frame.get("distortion_params"), list):
        named = dict(zip(_DISTORTION_TERMS, listed, strict=False))
        terms = [number_of(named, name, 0) for name in _DISTORTION_TERMS]
    return terms


def states_size(frame: Frame) -> bool:
    return bool(frame.get("w") and frame.get("h"))


def _model(frame: Frame) -> str:
    model = FISHEYE if frame.get("is_fisheye") else frame.get("camera_model") or "OPENCV"
    model = str(model).upper()
    if model not in (*_PINHOLES, FISHEYE, PANORAMA):
        expected = f"a pinhole, {FISHEYE} or {PANORAMA}"
        raise ValueError(f"camera_model: expected {expected}, got {model!r:.40}")
    return model


def lens_of(frame: Frame, picture: Path) -> Lens:
    if states_size(frame):
        width, height = round(number_of(frame, "w")), round(number_of(frame, "h"))
    else:
        width, height = size_of(picture)
    if (model := _model(frame)) == PANORAMA:
        return Lens(PANORAMA, width, height, (width, height))
    fx, fy = _focal_length(frame, "x", width), _focal_length(frame, "y", height)
    either = fx or fy
    if not either:
        raise ValueError("it gives neither fl_x nor camera_angle_x")
    cx, cy = number_of(frame, "cx", width / 2), number_of(frame, "cy", height / 2)
    pinhole = fx or either, fy or either, cx, cy

    k1, k2, k3, k4, p1, p2 = _distortion(frame)
    if model == FISHEYE:
        return Lens(FISHEYE, width, height, (*pinhole, k1, k2, k3, k4))
    if k4:
        return Lens(FOUR_RADIAL_TERMS, width, height, (*pinhole, k1, k2, k3, k4, p1, p2))
    # Only this model of COLMAP's has k3. Its last three terms are a denominator's.
    return Lens("FULL_OPENCV", width, height, (*pinhole, k1, k2, p1, p2, k3, 0.0, 0.0, 0.0))


def matrix_of(frame: Frame, key: str) -> Tensor:
    """The upper three rows of the 4x4 or 3x4 matrix under this key, in float64."""
    try:
        # NumPy, unlike torch, also takes numbers that are written as text.
        matrix = torch.from_numpy(np.array(frame[key], dtype=np.float64)).view(-1, 4)
    except (KeyError, TypeError, ValueError, RuntimeError, OverflowError):
        matrix = torch.empty(0)
    if len(matrix) not in (3, 4) or not matrix.isfinite().all():
        raise ValueError(f"{key}: expected a 4x4 or 3x4 matrix of finite numbers")
    return matrix[:3]


def viewmat_of(frame: Frame) -> Tensor:
    """The world-to-camera matrix, in OpenCV's axes.

    The file's is camera-to-world, in OpenGL's axes, and may be scaled.
    """
    matrix = matrix_of(frame, "transform_matrix")
    axes = torch.nn.functional.normalize(matrix[:, :3], dim=0) * torch.tensor(_OPENGL_TO_OPENCV)
    if not axes.det() > 0.99:
        raise ValueError("transform_matrix: it is not a rotation and a translation")
    viewmat = torch.eye(4, dtype=torch.float64)
    viewmat[:3, :3] = axes.T
    viewmat[:3, 3] = -axes.T @ matrix[:, 3]
    return viewmat
