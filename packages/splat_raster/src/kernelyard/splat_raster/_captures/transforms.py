"""`transforms.json`, as nerfstudio, instant-ngp and the Blender sets have it."""

import json
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._formats.ply import read_tables
from .folders import Finder, with_slashes
from .pictures import size_of
from .shots import Lens, Shot, Survey

_MAX_BYTES = 2**28
_PINHOLES = ("OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")


def _number(frame: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = default if frame.get(key) is None else frame[key]
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{key}: expected a finite number, got {value!r:.40}")


def _lens(frame: Mapping[str, Any], picture: Path) -> Lens:
    sized = frame.get("w") and frame.get("h")
    width, height = (round(_number(frame, k)) for k in "wh") if sized else size_of(picture)

    def focal(axis: str, side: int) -> float | None:
        if frame.get(f"fl_{axis}") is not None:
            return _number(frame, f"fl_{axis}")
        if frame.get(f"camera_angle_{axis}") is None:
            return None
        if not 1e-6 < (angle := _number(frame, f"camera_angle_{axis}")) < math.pi:
            raise ValueError(f"camera_angle_{axis}: expected radians below pi, got {angle}")
        return side / (2 * math.tan(angle / 2))

    fx, fy = focal("x", width), focal("y", height)
    if not fx and not fy:
        raise ValueError("it gives neither fl_x nor camera_angle_x")
    model = "OPENCV_FISHEYE" if frame.get("is_fisheye") else frame.get("camera_model") or "OPENCV"
    if model not in (*_PINHOLES, "OPENCV_FISHEYE"):
        raise ValueError(f"camera_model: expected a pinhole or OPENCV_FISHEYE, got {model!r:.40}")
    terms = {k: _number(frame, k, 0) for k in ("k1", "k2", "k3", "k4", "p1", "p2")}
    if isinstance(listed := frame.get("distortion_params"), list):
        terms = {k: _number(dict(zip(terms, listed, strict=False)), k, 0) for k in terms}
    if model in _PINHOLES and terms["k4"]:
        raise ValueError("k4: only a fisheye has one")
    order = "k1 k2 p1 p2 k3 k4 k4 k4" if model in _PINHOLES else "k1 k2 k3 k4"
    centre = _number(frame, "cx", width / 2), _number(frame, "cy", height / 2)
    parameters = (fx or fy or 0, fy or fx or 0, *centre, *(terms[k] for k in order.split()))
    return Lens("FULL_OPENCV" if model in _PINHOLES else model, width, height, parameters)


def matrix_of(frame: Mapping[str, Any], key: str) -> Tensor:
    """The upper three rows."""
    try:
        matrix = torch.tensor(frame[key], dtype=torch.float64).view(-1, 4)
    except (KeyError, TypeError, ValueError, RuntimeError, OverflowError):
        matrix = torch.empty(0)
    if len(matrix) not in (3, 4) or not matrix.isfinite().all():
        raise ValueError(f"{key}: expected a 4x4 or 3x4 matrix of finite numbers")
    return matrix[:3]


def _viewmat(frame: Mapping[str, Any]) -> Tensor:
    """The file's goes from the camera, in OpenGL's axes, and may carry a scale."""
    matrix, viewmat = matrix_of(frame, "transform_matrix"), torch.eye(4, dtype=torch.float64)
    axes = torch.nn.functional.normalize(matrix[:, :3], dim=0) * torch.tensor([1, -1, -1])
    if not axes.det() > 0.99:
        raise ValueError("transform_matrix: it is not a rotation and a translation")
    viewmat[:3, :3], viewmat[:3, 3] = axes.T, -axes.T @ matrix[:, 3]
    return viewmat


def _pictures(finder: Finder, folder: Path, name: str) -> list[Path]:
    """Paths written on another machine are tried under `images`, and beside the file."""
    first, *rest = with_slashes(name).parts or ("",)
    last = with_slashes(name).name
    tries = [(folder / first, "/".join(rest))] * bool(rest) + [(folder, name)]
    tries += [(folder / "images", last), (folder, last)] * (first == "/" or ":" in first)
    return next(filter(None, (finder.find(*place) for place in tries)), [])


def _points(file: Path) -> tuple[Tensor | None, Tensor | None]:
    if not file.is_file():
        warnings.warn(f"{file} is missing, so training starts from random points", stacklevel=2)
        return None, None
    with file.open("rb") as stream:
        try:
            if not (table := read_tables(stream, ["vertex"]).get("vertex")):
                raise ValueError("it has no 'vertex' element")
            points, colors = table.columns("xyz", ["red", "green", "blue"] * ("red" in table.names))
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from None
    return points, colors / (255 if colors.max() > 1 else 1) if colors.numel() else None


def parsed(file: Path) -> dict[str, Any]:
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    try:
        whole = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    frames = whole.get("frames") if isinstance(whole, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError("expected an object with a list of 'frames'")
    return whole


def _shot(frame: Mapping[str, Any], finder: Finder, folder: Path, tested: bool) -> Shot:
    if not isinstance(name := frame.get("file_path"), str):
        raise ValueError(f"file_path: expected text, got {name!r:.40}")
    files, name = _pictures(finder, folder, name), str(with_slashes(name)).removeprefix("images/")
    if not files:
        return Shot(name, files, Lens("", 0, 0, ()), torch.empty(0))
    return Shot(name, files, _lens(frame, files[0]), _viewmat(frame), tested)


def read(file: Path, *, tested: bool = False) -> Survey:
    where, finder, shots = "", Finder(), []
    try:
        whole = parsed(file)
        for number, frame in enumerate(whole["frames"]):
            where = f"frame {number}: "
            shots.append(_shot(whole | frame, finder, file.parent, tested))
        where, cloud = "", whole.get("ply_file_path")
        if any(frame.get("mask_path") for frame in whole["frames"]):
            warnings.warn(f"{file}: its masks are not used", stacklevel=2)
        if not cloud or not isinstance(cloud, str):
            return Survey(shots)
        return Survey(shots, *_points(file.parent / with_slashes(cloud)))
    except ValueError as error:
        raise ValueError(f"{file}: {where}{error}") from None
