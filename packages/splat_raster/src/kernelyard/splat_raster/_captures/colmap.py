"""COLMAP models, binary and text."""

import re
import struct
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
import torch
from torch import Tensor

from .folders import Finder, pictures_in
from .shots import Lens, Shot, Survey, note_left_out

_MAX_BYTES = 2**33  # of each file
_SPACE, _NAMED_LINE = "\x01", re.compile(rb"^([0-9]+ (?:\S+ ){8})(.*\.[A-Za-z]+)", re.MULTILINE)
_EMPTY = {".bin": bytes(8), ".txt": b""}


def suffix_in(folder: Path) -> str | None:
    """That of the model in this folder, if there is one."""
    whole = (
        s for s in _EMPTY if all((folder / f"{n}{s}").is_file() for n in ("cameras", "images"))
    )
    return next(whole, None)


@contextmanager
def _quietly() -> Iterator[None]:
    before, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, 3
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = before


def require_whole(kind: str, data: bytes) -> None:
    """pycolmap trusts a binary file's counts: it crashes on a short one, or makes values up."""
    number = struct.Struct("<Q").unpack_from
    at = 8
    try:
        for _ in range(number(data)[0]):
            if kind == "points3D":
                at += 51 + 8 * number(data, at + 43)[0]
            elif kind == "images":
                at = data.index(0, at + 64) + 1
                at += 8 + 24 * number(data, at)[0]
            else:
                model = pycolmap.CameraModelId(struct.unpack_from("<i", data, at + 4)[0])
                at += 24 + 8 * len(pycolmap.Camera.create_from_model_id(0, model, 1, 1, 1).params)
    except (struct.error, ValueError, OverflowError):
        at = len(data) + 1
    if at > len(data):
        raise ValueError(f"{kind}.bin is cut off or damaged")


def _tidied(text: bytes) -> bytes:
    """pycolmap ends a name at its first space, though COLMAP writes such names."""

    def guarded(line: re.Match[bytes]) -> bytes:
        return line[1] + line[2].replace(b" ", _SPACE.encode())

    text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\t", b" ")
    return _NAMED_LINE.sub(guarded, re.sub(rb"\r\n?", b"\n", text)) + b"\n\n"


def _reconstruction(folder: Path) -> Any:
    """From checked copies of the three files. Rigs and frames add nothing to the images' poses."""
    suffix = suffix_in(folder) or ".bin"
    with tempfile.TemporaryDirectory() as copies, _quietly():
        for kind in ("cameras", "images", "points3D"):
            file = folder / f"{kind}{suffix}"
            if file.is_file() and file.stat().st_size > _MAX_BYTES:
                raise ValueError(f"{file.name} is larger than the limit of 8 GiB")
            data = file.read_bytes() if file.is_file() else _EMPTY[suffix]
            if suffix == ".bin":
                require_whole(kind, data)
            else:
                data = _tidied(data)
            Path(copies, file.name).write_bytes(data)
        try:
            return pycolmap.Reconstruction(copies)
        except (ValueError, LookupError, RuntimeError) as error:
            reason = " ".join(str(error).split("] ")[-1].split())[:200]
            raise ValueError(f"its files are damaged, or do not agree: {reason}") from None


def _points(model: Any) -> tuple[Tensor, Tensor]:
    listed = np.array([(*p.xyz, *p.color) for _, p in sorted(model.points3D.items())])
    rows = torch.from_numpy(listed).float()
    return rows[:, :3].contiguous(), rows[:, 3:] / 255


def read(folder: Path, images: Path) -> Survey:
    try:
        model, finder, shots = _reconstruction(folder), Finder(), []
        for image in model.images.values():
            camera, viewmat = model.cameras[image.camera_id], torch.eye(4, dtype=torch.float64)
            pose = image.cam_from_world()
            pose.rotation.normalize()
            viewmat[:3] = torch.tensor(pose.matrix())
            lens = Lens(camera.model_name, camera.width, camera.height, tuple(camera.params))
            name = image.name.replace(_SPACE, " ")
            shots.append(Shot(name, finder.find(images, name), lens, viewmat))
    except ValueError as error:
        raise ValueError(f"{folder}: {error}") from None
    used = {file for shot in shots for file in shot.files}
    folders = {file.parent for file in used if images in file.parents}
    spare = [
        file.name for each in sorted(folders) for file in pictures_in(each) if file not in used
    ]
    note_left_out(images, spare, "for having no pose")
    if not model.num_points3D():
        warnings.warn(f"{folder} has no points, so training starts from random ones", stacklevel=2)
        return Survey(shots, None, None)
    return Survey(shots, *_points(model))
