"""`transforms.json`, as nerfstudio, instant-ngp and the Blender sets have it."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime import blaming
from .folders import Finder, with_slashes
from .pictures import size_of
from .points import read_points
from .shots import FOUR_RADIAL_TERMS, PANORAMA, Lens, Shot, Survey
from .split_lists import with_lists

_MAX_BYTES = 2**28
_PINHOLES = ("OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
_FISHEYE = "OPENCV_FISHEYE"
_DISTORTION_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # in the order of `distortion_params`
_OPENGL_TO_OPENCV = (1, -1, -1)  # the signs of a camera's axes

# One entry of the file's `frames`, over the values at its top level.
Frame = Mapping[str, Any]


def _number(frame: Frame, key: str, default: float | None = None) -> float:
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
        return _number(frame, f"fl_{axis}")
    if frame.get(f"camera_angle_{axis}") is None:
        return None
    angle = _number(frame, f"camera_angle_{axis}")
    if not 1e-6 < angle < math.pi:
        raise ValueError(f"camera_angle_{axis}: expected radians below pi, got {angle}")
    return side / (2 * math.tan(angle / 2))


def _distortion(frame: Frame) -> list[float]:
    """The `_DISTORTION_TERMS`, from the frame's list of them if it has one. Absent ones are 0."""
    terms = [_number(frame, name, 0) for name in _DISTORTION_TERMS]
    if isinstance(listed := frame.get("distortion_params"), list):
        named = dict(zip(_DISTORTION_TERMS, listed, strict=False))
        terms = [_number(named, name, 0) for name in _DISTORTION_TERMS]
    return terms


def _states_size(frame: Frame) -> bool:
    return bool(frame.get("w") and frame.get("h"))


def _model(frame: Frame) -> str:
    model = _FISHEYE if frame.get("is_fisheye") else frame.get("camera_model") or "OPENCV"
    model = str(model).upper()
    if model not in (*_PINHOLES, _FISHEYE, PANORAMA):
        expected = f"a pinhole, {_FISHEYE} or {PANORAMA}"
        raise ValueError(f"camera_model: expected {expected}, got {model!r:.40}")
    return model


def _lens(frame: Frame, picture: Path) -> Lens:
    if _states_size(frame):
        width, height = round(_number(frame, "w")), round(_number(frame, "h"))
    else:
        width, height = size_of(picture)
    if (model := _model(frame)) == PANORAMA:
        return Lens(PANORAMA, width, height, (width, height))
    fx, fy = _focal_length(frame, "x", width), _focal_length(frame, "y", height)
    either = fx or fy
    if not either:
        raise ValueError("it gives neither fl_x nor camera_angle_x")
    cx, cy = _number(frame, "cx", width / 2), _number(frame, "cy", height / 2)
    pinhole = fx or either, fy or either, cx, cy

    k1, k2, k3, k4, p1, p2 = _distortion(frame)
    if model == _FISHEYE:
        return Lens(_FISHEYE, width, height, (*pinhole, k1, k2, k3, k4))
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


def _viewmat(frame: Frame) -> Tensor:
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


def parsed(file: Path) -> dict[str, Any]:
    """The file's top-level object, once it is known to have a list of frames."""
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    frames = document.get("frames") if isinstance(document, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError("expected an object with a list of 'frames'")
    return document


def _mask(frame: Frame, finder: Finder, folder: Path, photographs: list[Path]) -> Path | None:
    """The mask that the frame names. If it is missing, where it would be."""
    if not (name := frame.get("mask_path")):
        return None
    if not isinstance(name, str):
        raise ValueError(f"mask_path: expected text, got {name!r:.40}")
    # The tail of a path from another machine may lead to the photograph of the same name.
    files = finder.pictures(folder, name, home="masks")
    return next((file for file in files if file not in photographs), folder / with_slashes(name))


def _shot(frame: Frame, finder: Finder, folder: Path, held_out: bool) -> Shot:
    if not isinstance(name := frame.get("file_path"), str):
        raise ValueError(f"file_path: expected text, got {name!r:.40}")
    files = finder.pictures(folder, name)
    name = str(with_slashes(name)).removeprefix("images/")
    if not files:  # it will be left out, so its lens and its pose are not read
        return Shot.without_pose(name)
    return Shot(
        name,
        files,
        _lens(frame, files[0]),
        _viewmat(frame),
        held_out,
        mask=_mask(frame, finder, folder, files),
        way_up="by size" if _states_size(frame) else "unknown",
    )


def _names(document: Frame, key: str) -> list[str]:
    names = document.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key}: expected a list of paths, got {names!r:.40}")
    return names


def read(file: Path, *, held_out: bool = False) -> Survey:
    """Reads one file. `held_out` marks its frames as the capture's own test views."""
    finder, shots = Finder(), []
    with blaming(file):
        document = parsed(file)
        for number, frame in enumerate(document["frames"]):
            with blaming(f"frame {number}"):
                shots.append(_shot(document | frame, finder, file.parent, held_out))
        lists = {part: _names(document, f"{part}_filenames") for part in ("train", "val", "test")}
        shots = with_lists(file, shots, **lists)
        cloud = document.get("ply_file_path")
        if not cloud or not isinstance(cloud, str):
            return Survey(shots, sources=[file, *finder.absent])
        cloud_file = finder.file(file.parent, cloud)
        return Survey(shots, *read_points(cloud_file), sources=[file, cloud_file, *finder.absent])
