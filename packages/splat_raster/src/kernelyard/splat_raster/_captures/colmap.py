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
import torch
from torch import Tensor

from .._runtime import blaming
from .colmap_library import require_pycolmap
from .folders import Finder, pictures_in
from .points import read_points
from .renderings import is_rendering
from .shots import Lens, Shot, Survey, note_left_out

_KINDS = ("cameras", "images", "points3D")  # a model's three main files
_MAX_BYTES = 2**33  # of each file
_EMPTY_FILES = {".bin": bytes(8), ".txt": b""}  # by suffix: a file that lists nothing
_FATAL = 3  # the level of pycolmap's log that leaves it silent
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SPACE_STAND_IN = "\x01"
# An image's line in images.txt: its id and eight more numbers, and then its name.
_IMAGE_LINE = re.compile(rb"^(?P<numbers>[0-9]+ (?:\S+ ){8})(?P<name>.*\.[A-Za-z]+)", re.MULTILINE)
# A point's line in points3D.txt: its id, position and colour, and then its error and its track.
_POINT_LINE = re.compile(rb"^(?P<used>[0-9]+ +(?:\S+ +){6})\S.*", re.MULTILINE)
_STATED_COUNT = re.compile(rb"^# Number of \w+: ([0-9]{1,12})", re.MULTILINE)
_HEADER_BYTES = 1000

# The fixed parts of the binary files' records.
_COUNT = struct.Struct("<Q")
_CAMERA_HEAD = struct.Struct("<IiQQ")  # id, model, width, height; its parameters follow
_IMAGE_HEAD = struct.Struct("<I7dI")  # id, pose, camera; its name and its keypoints follow
_KEYPOINT = struct.Struct("<2dq")
_POINT_HEAD = struct.Struct("<Q3d3Bd")  # id, position, colour, error; its track follows
_TRACK_ENTRY = struct.Struct("<II")


def model_suffix(folder: Path) -> str | None:
    """Returns ".bin" or ".txt" if the folder holds a COLMAP model, and otherwise None."""
    for suffix in (".bin", ".txt"):
        if (folder / f"cameras{suffix}").is_file() and (folder / f"images{suffix}").is_file():
            return suffix
    return None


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


def _tidied(kind: str, text: bytes) -> bytes:
    """Rewrites a text file as pycolmap needs it: with Unix's line ends, and without tabs.

    pycolmap also ends a name at its first space, though COLMAP writes such names. Those spaces get
    a stand-in, which `read` turns back. Points lose their errors and tracks. Those are not used,
    and exporters often leave them unreadable or at odds with the images.
    """

    def hide_spaces(line: re.Match[bytes]) -> bytes:
        return line["numbers"] + line["name"].replace(b" ", _SPACE_STAND_IN.encode())

    text = text.removeprefix(_BYTE_ORDER_MARK).replace(b"\t", b" ")
    text = re.sub(rb"\r\n?", b"\n", text)
    if kind == "points3D":
        return _POINT_LINE.sub(rb"\g<used>0", text)
    return _IMAGE_LINE.sub(hide_spaces, text) + b"\n\n"  # the last image needs its second line


def _reconstruction(folder: Path) -> Any:
    """pycolmap's reading of checked copies of a model's three main files.

    The files of rigs and frames are left out, since they add nothing to the images' poses.
    """
    suffix = model_suffix(folder) or ".bin"
    with tempfile.TemporaryDirectory() as copies, _quietly():
        for kind in _KINDS:
            file = folder / f"{kind}{suffix}"
            if file.is_file() and file.stat().st_size > _MAX_BYTES:
                raise ValueError(f"{file.name} is larger than the limit of 8 GiB")
            data = file.read_bytes() if file.is_file() else _EMPTY_FILES[suffix]
            if suffix == ".bin":
                require_whole(kind, data)
            else:
                data = _tidied(kind, data)
            Path(copies, file.name).write_bytes(data)
        try:
            return require_pycolmap().Reconstruction(copies)
        except (ValueError, LookupError, RuntimeError) as error:
            # Its messages start with a place in its sources, in brackets.
            reason = " ".join(str(error).split("] ")[-1].split())[:200]
            # A model without a file of rigs gets one for each camera, under the camera's number.
            reason = reason.replace("Rig with ID", "Camera with ID")
            raise ValueError(f"its files are damaged, or do not agree: {reason}") from None


def _note_shortfall(file: Path, count: int) -> None:
    """A text file that is cut between lines still parses. It may also be trimmed on purpose."""
    if file.is_file():
        with file.open("rb") as stream:
            stated = _STATED_COUNT.search(stream.read(_HEADER_BYTES))
        if stated and count < int(stated[1]):
            message = f"{file} lists {count} of the {int(stated[1])} that it states; is it cut off?"
            warnings.warn(message, stacklevel=2)


def _points(model: Any) -> tuple[Tensor, Tensor]:
    """The model's points and their colours in 0..1, in the order of their ids."""
    listed = np.array([(*p.xyz, *p.color) for _, p in sorted(model.points3D.items())])
    rows = torch.from_numpy(listed)
    return rows[:, :3].contiguous(), rows[:, 3:].float() / 255


def _shot(model: Any, image: Any, finder: Finder, images: Path) -> Shot:
    camera = model.cameras[image.camera_id]
    lens = Lens(camera.model_name, camera.width, camera.height, tuple(camera.params))
    pose = image.cam_from_world()
    pose.rotation.normalize()
    viewmat = torch.eye(4, dtype=torch.float64)
    viewmat[:3] = torch.tensor(pose.matrix())
    try:
        name = image.name.replace(_SPACE_STAND_IN, " ")
    except UnicodeDecodeError:
        raise ValueError(f"the name of its image {image.image_id} is not UTF-8") from None
    return Shot(name, finder.pictures(images, name), lens, viewmat)


def _unposed(shots: list[Shot], images: Path) -> list[Path]:
    """The photographs that lie beside the posed ones, and are not in the model."""
    used = {file for shot in shots for file in shot.files}
    folders = sorted({file.parent for file in used if images in file.parents})
    others = [file for folder in folders for file in pictures_in(folder) if file not in used]
    return [file for file in others if not is_rendering(file)]


def read(folder: Path, images: Path) -> Survey:
    """Reads the model in `folder`, whose pictures are named from the folder `images`."""
    finder = Finder()
    with blaming(folder):
        model = _reconstruction(folder)
        shots = [_shot(model, image, finder, images) for image in model.images.values()]
    if model_suffix(folder) == ".txt":
        _note_shortfall(folder / "images.txt", len(shots))
        _note_shortfall(folder / "points3D.txt", model.num_points3D())
    unposed = _unposed(shots, images)
    note_left_out(images, [file.name for file in unposed], "for having no pose")
    own_files = [folder / f"{kind}{model_suffix(folder)}" for kind in _KINDS]
    sources = [*own_files, *unposed, *finder.absent]
    # People with known poses and a scanned cloud leave the model's own points empty.
    if not model.num_points3D() and (cloud := folder / "points3D.ply").is_file():
        with blaming(folder):
            return Survey(
                shots,
                *read_points(cloud),
                sources=[*sources, cloud],
                points_unread_by_format_1=True,
            )
    if not model.num_points3D():
        warnings.warn(f"{folder} has no points, so training starts from random ones", stacklevel=2)
        return Survey(shots, sources=sources)
    return Survey(shots, *_points(model), sources=sources)
