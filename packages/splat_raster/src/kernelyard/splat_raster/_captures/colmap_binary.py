"""COLMAP's binary files, which pycolmap reads once they are known to be whole."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .colmap_library import require_pycolmap
from .shots import Lens, Shot, Survey

KINDS = ("cameras", "images", "points3D")  # a model's three main files
_EMPTY_FILE = bytes(8)  # lists nothing
_FATAL = 3  # the level of pycolmap's log that leaves it silent

# The fixed parts of the binary files' records.
_COUNT = struct.Struct("<Q")
_CAMERA_HEAD = struct.Struct("<IiQQ")  # id, model, width, height; its parameters follow
_IMAGE_HEAD = struct.Struct("<I7dI")  # id, pose, camera; its name and its keypoints follow
_KEYPOINT = struct.Struct("<2dq")
_POINT_HEAD = struct.Struct("<Q3d3Bd")  # id, position, colour, error; its track follows
_TRACK_ENTRY = struct.Struct("<II")


@contextmanager
def _quietly() -> Iterator[None]:
    pycolmap = require_pycolmap()
    before, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, _FATAL
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = before


def _end_of_list(data: bytes, start: int, entry: struct.Struct) -> int:
    """Where a list ends that has its count at `start`."""
    (count,) = _COUNT.unpack_from(data, start)
    return start + _COUNT.size + count * entry.size


def _end_of_record(kind: str, data: bytes, start: int) -> int:
    if kind == "points3D":
        return _end_of_list(data, start + _POINT_HEAD.size, _TRACK_ENTRY)
    if kind == "images":
        after_name = data.index(0, start + _IMAGE_HEAD.size) + 1
        return _end_of_list(data, after_name, _KEYPOINT)
    _, model, _, _ = _CAMERA_HEAD.unpack_from(data, start)
    pycolmap = require_pycolmap()
    example = pycolmap.Camera.create_from_model_id(0, pycolmap.CameraModelId(model), 1, 1, 1)
    return start + _CAMERA_HEAD.size + 8 * len(example.params)


def require_whole(kind: str, data: bytes) -> None:
    """Checks that "cameras", "images" or "points3D" holds as many records as it claims.

    pycolmap trusts a binary file's counts: it crashes on a short file, or makes values up.
    """
    try:
        (count,) = _COUNT.unpack_from(data)
        end = _COUNT.size
        for _ in range(count):
            end = _end_of_record(kind, data, end)
        whole = end <= len(data)
    except (struct.error, ValueError, OverflowError):
        whole = False
    if not whole:
        raise ValueError(f"{kind}.bin is cut off or damaged")


def _reconstruction(folder: Path) -> Any:
    """pycolmap's reading of checked copies of a model's three main files.

    The files of rigs and frames are left out, since they add nothing to the images' poses.
    """
    with tempfile.TemporaryDirectory() as copies, _quietly():
        for kind in KINDS:
            file = folder / f"{kind}.bin"
            data = file.read_bytes() if file.is_file() else _EMPTY_FILE
            require_whole(kind, data)
            Path(copies, file.name).write_bytes(data)
        try:
            return require_pycolmap().Reconstruction(copies)
        except (ValueError, LookupError, RuntimeError) as error:
            # Its messages start with a place in its sources, in brackets.
            reason = " ".join(str(error).split("] ")[-1].split())[:200]
            # A model without a file of rigs gets one for each camera, under the camera's number.
            reason = reason.replace("Rig with ID", "Camera with ID")
            raise ValueError(f"its files are damaged, or do not agree: {reason}") from None


def _points(model: Any) -> tuple[Tensor, Tensor]:
    """The model's points and their colours in 0..1, in the order of their ids."""
    listed = np.array([(*p.xyz, *p.color) for _, p in sorted(model.points3D.items())])
    rows = torch.from_numpy(listed)
    return rows[:, :3].contiguous(), rows[:, 3:].float() / 255


def _shot(model: Any, image: Any) -> Shot:
    camera = model.cameras[image.camera_id]
    lens = Lens(camera.model_name, camera.width, camera.height, tuple(camera.params))
    pose = image.cam_from_world()
    pose.rotation.normalize()
    viewmat = torch.eye(4, dtype=torch.float64)
    viewmat[:3] = torch.tensor(pose.matrix())
    try:
        name = image.name
    except UnicodeDecodeError:
        raise ValueError(f"the name of its image {image.image_id} is not UTF-8") from None
    return Shot(name, (), lens, viewmat)


def read(folder: Path) -> Survey:
    """The shots have no files yet."""
    model = _reconstruction(folder)
    shots = [_shot(model, image) for image in model.images.values()]
    return Survey(shots, *_points(model)) if model.num_points3D() else Survey(shots)
