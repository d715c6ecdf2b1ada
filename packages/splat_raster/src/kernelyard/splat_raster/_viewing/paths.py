"""Camera paths with no photographs: a `transforms.json`, or nerfstudio's `camera_path.json`."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from .._captures.folders import Finder
from .._captures.frame_cameras import (
    FISHEYE,
    lens_of,
    matrix_of,
    number_of,
    states_size,
    viewmat_of,
)
from .._captures.shots import PANORAMA, Size
from .._formats.documents import Document, entry, parse, whole_number
from .._runtime import blaming
from .._scene import Cameras
from .framing import MAX_FRAMES, MAX_SIDE

_MAX_BYTES = 2**28
_MAX_RATE = 240
_NERFSTUDIO = "camera_path"  # the key of its list of cameras
_MODELS = {"perspective": "PINHOLE", "fisheye": FISHEYE}  # by its `camera_type`


class CameraPath(NamedTuple):
    cameras: list[Cameras]
    """In the file's order. The poses are float64, and measured from the world's own origin."""
    rate: int | None
    """Frames a second, if the file says."""
    pictures: list[Path]
    """Those of its frames' photographs that are there."""


def _document(file: Path) -> Document:
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    return parse(file.read_bytes())


def _frames(document: Document, key: str) -> list[Document]:
    frames = entry(document, key, list)
    if not 0 < len(frames) <= MAX_FRAMES or not all(isinstance(f, dict) for f in frames):
        raise ValueError(f"{key}: expected a list of 1 to {MAX_FRAMES} objects")
    return frames


def _picture_of(frame: Document, finder: Finder, folder: Path) -> Path | None:
    name = frame.get("file_path")
    return next(iter(finder.pictures(folder, name)), None) if isinstance(name, str) else None


def is_only_a_path(file: Path) -> bool:
    """Whether this is a file of cameras with no photographs, and so no capture."""
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    try:
        document = _document(file)
        frames = [] if _NERFSTUDIO in document else _frames(document, "frames")
    except ValueError:  # the reader of captures will say what is wrong
        return False
    finder = Finder()
    return not any(_picture_of(frame, finder, file.parent) for frame in frames)


def _as_frame(document: Document, camera: Document) -> Document:
    """One of nerfstudio's cameras, as a transforms.json would give it."""
    kind = entry(document, "camera_type", str, "perspective").lower()
    if kind not in _MODELS:
        raise ValueError(f"camera_type: expected {' or '.join(_MODELS)}, got {kind!r:.40}")
    if not 0 < (fov := number_of(camera, "fov")) < 180:
        raise ValueError(f"fov: expected degrees between 0 and 180, got {fov}")
    return {
        "camera_model": _MODELS[kind],
        "w": whole_number(document, "render_width", least=1, most=MAX_SIDE),
        "h": whole_number(document, "render_height", least=1, most=MAX_SIDE),
        "camera_angle_y": math.radians(fov),
        "transform_matrix": matrix_of(camera, "camera_to_world").tolist(),
    }


def _with_size(frame: Document, size: Size | None) -> Document:
    """For a frame that has neither a size nor a picture to take one from."""
    if frame.get("cx") and frame.get("cy"):
        width, height = (2 * number_of(frame, key) for key in ("cx", "cy"))
        return frame | {"w": width, "h": height}
    if not size:
        raise ValueError("it has no w and h, and no picture to take them from; add --size")
    return frame | {"w": size[0], "h": size[1]}


def _camera(frame: Document, picture: Path | None, size: Size | None) -> tuple[Cameras, bool]:
    """The camera, and whether its lens has a distortion, which is not drawn."""
    if not picture and not states_size(frame):
        frame = _with_size(frame, size)
    model, width, height, parameters = lens_of(frame, picture or Path())
    if model == PANORAMA:
        raise ValueError("camera_model: panoramas cannot be drawn")
    fx, fy, cx, cy, *distortion = parameters
    intrinsics = torch.tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=torch.float64).float()
    if min(width, height) < 1 or max(width, height) > MAX_SIDE:
        raise ValueError(f"w, h: each must be from 1 to {MAX_SIDE}, got {width} and {height}")
    if min(fx, fy) <= 0 or not intrinsics.isfinite().all():
        raise ValueError(f"its camera's parameters are not usable: {parameters[:4]}")
    camera = Cameras(viewmat_of(frame), intrinsics, width, height)
    is_fisheye = model == FISHEYE
    return camera._replace(model="fisheye") if is_fisheye else camera, any(distortion)


def _rate(document: Document, frames: int) -> int | None:
    rate = number_of(document, "fps", 0)
    if not rate and (seconds := number_of(document, "seconds", 0)):
        rate = frames / seconds
    return round(min(max(rate, 1), _MAX_RATE)) if rate > 0 else None


def read_path(file: Path, size: Size | None) -> CameraPath:
    """`size` serves the frames of a transforms.json that have none."""
    finder, cameras, pictures, distorts = Finder(), [], [], False
    with blaming(file):
        document = _document(file)
        is_nerfstudio = _NERFSTUDIO in document
        for number, given in enumerate(
            _frames(document, _NERFSTUDIO if is_nerfstudio else "frames")
        ):
            with blaming(f"frame {number}"):
                frame = _as_frame(document, given) if is_nerfstudio else document | given
                picture = _picture_of(frame, finder, file.parent)
                camera, is_distorted = _camera(frame, picture, size)
            pictures += [picture] if picture else []
            cameras.append(camera)
            distorts |= is_distorted
        rate = _rate(document, len(cameras))
    if distorts:
        warnings.warn(f"{file}: its lens distortion is not drawn", stacklevel=2)
    return CameraPath(cameras, rate, pictures)
