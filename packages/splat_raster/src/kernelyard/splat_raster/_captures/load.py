"""`load_capture` and its steps: the door to the readers, which it imports only when called."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import torch

from .._formats.files import PathName
from .._runtime import as_path, require_libraries, some_of
from .capture import Capture
from .colmap_library import require_pycolmap
from .coordinates import Coordinates, coordinates_for
from .reading import DEFAULT_HOLDOUT, Reading
from .shots import Shot, Survey, note_left_out


def open_capture(path: Path) -> Survey:
    """Lists a capture's files, and reads the poses that it has. It decodes no picture."""
    require_libraries("load_capture", "numpy", "PIL", extra="train")
    from .layouts import survey

    return survey(path)


def with_frames(
    found: Survey, workspace: Path | None, *, for_scene: Path | None = None, progress: bool = False
) -> Survey:
    """Makes bare photographs of a video. Other captures stay as they are.

    Args:
        for_scene: a trained scene that they are for. New frames are then not kept.
    """
    if not found.video or found.pictures():
        return found
    require_libraries("reading a video", "av", extra="train")
    from . import clips

    return clips.read(found.video, workspace, may_keep=not for_scene, progress=progress)


def with_poses(
    found: Survey, workspace: Path | None, *, for_scene: Path | None = None, progress: bool = False
) -> Survey:
    """Poses a video or bare photographs, as `photographs.read` does. Others stay as they are."""
    from . import photographs

    found = with_frames(found, workspace, for_scene=for_scene, progress=progress)
    if kept := photographs.kept_model(found.passed_over, workspace, for_scene):
        message = f"the poses in {kept} were found earlier, and are used; delete them to use these"
        warnings.warn(f"{found.sources[0]}: {message}", stacklevel=2)
        found = Survey([], unposed=found.passed_over)
    if not found.unposed:
        return found
    return photographs.read(found, workspace, for_scene=for_scene, progress=progress)


def split(shots: Sequence[Shot], holdout: int, *, split_lists: str = "use") -> list[Shot]:
    """Marks every so many of the pictures that are there as held out, unless the capture does."""
    if split_lists == "use":
        if unused := sorted(shot.name for shot in shots if shot.listed == "unused"):
            message = f"left out for being listed neither to train nor to test: {some_of(unused)}"
            warnings.warn(message, stacklevel=2)
        used = (shot for shot in shots if shot.listed != "unused")
        shots = [shot._replace(held_out=shot.held_out or shot.listed == "test") for shot in used]
    present = sorted((shot for shot in shots if shot.files), key=lambda shot: shot.name)
    if holdout > 0 and len(present) > 1 and not any(shot.held_out for shot in present):
        present = [shot._replace(held_out=n % holdout == 0) for n, shot in enumerate(present)]
    return [*present, *(shot for shot in shots if not shot.files)]


def _present(path: Path, shots: Sequence[Shot]) -> list[Shot]:
    """The shots whose pictures are there, by name."""
    if not shots:
        raise ValueError(f"{path}: it lists no pictures")
    by_name = sorted(shots, key=lambda shot: shot.name)
    present = [shot for shot in by_name if shot.files]
    if not present:
        example = f"such as {by_name[0].name}"
        raise ValueError(f"{path}: none of its {len(shots)} posed pictures is there, {example}")
    note_left_out(path, [shot.name for shot in by_name if not shot.files], "for being missing")
    return present


def _capture(
    path: Path, found: Survey, present: Sequence[Shot], reading: Reading, coordinates: Coordinates
) -> Capture:
    from .mask_files import with_masks
    from .views import views_of

    if any(shot.lens.needs_pycolmap() for shot in present):
        require_pycolmap(f"{path}: removing its lens distortion")  # before any thread wants it
    if reading.masks == "ignore" or found.video:
        shots = [shot._replace(mask=None) for shot in present]
    else:
        shots = with_masks(path, present)
    loaded = views_of(path, shots, reading, coordinates)
    train = [view for shot, view in loaded if not shot.held_out]
    test = [view for shot, view in loaded if shot.held_out]
    return Capture(train, test, coordinates.points(found.points), found.colors, reading.background)


def _read_as_format_1(path: Path, found: Survey, reading: Reading) -> Capture:
    from .format_1 import as_then

    found, reading = as_then(found, reading)
    with torch.device("cpu"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the first reading gave them
        shots = split(found.shots, reading.holdout, split_lists=reading.split_lists)
        return _capture(path, found, _present(path, shots), reading, Coordinates())


def read_capture(path: Path, found: Survey, shots: Sequence[Shot], reading: Reading) -> Capture:
    """Reads the pictures of `shots`, which are already split. The points are those of `found`."""
    present = _present(path, shots)
    coordinates = coordinates_for(path, present, found.points, reading.origin)
    capture = _capture(path, found, present, reading, coordinates)
    if found.video:  # which format 1 never saw, and whose frames need not be kept for it
        return capture
    read_as_format_1 = partial(_read_as_format_1, path, found, reading)
    for view in (*capture.train, *capture.test):
        view._read_as_format_1 = read_as_format_1
    return capture


def load_capture(
    path: PathName,
    *,
    downscale: float | None = None,
    holdout: int = DEFAULT_HOLDOUT,
    background: Sequence[float] = (0, 0, 0),
    workspace: PathName | None = None,
    origin: Sequence[float] | None = None,
    masks: Literal["use", "invert", "ignore"] = "use",
    transparency: Literal["keep", "flatten"] = "keep",
    fisheye: Literal["full", "crop"] = "full",
    split_lists: Literal["use", "ignore"] = "use",
    progress: bool = False,
) -> Capture:
    """Reads a COLMAP project, a `transforms.json` or its folder, bare photographs or a video.

    Lens distortion is removed, and each picture is cropped to what is left of it. A panorama
    gives six views. Pictures that are missing or have no pose are left out with a warning.

    Args:
        downscale: what the cameras' sizes are divided by. A folder such as `images_4` is used if
            it is large enough. By default, the least power of two that gives 1600 pixels or fewer.
        holdout: every so many pictures, by name, go to `test`; 0 for none. A set with its own
            `transforms_test.json`, or with lists of names, keeps its split.
        background: the colour that transparent pictures are laid over.
        workspace: a folder that keeps a video's frames and the poses found, for the next call.
        origin: the point of the capture's world that poses and points are measured from. By
            default it is (0, 0, 0), or one among the cameras if float32 cannot hold them otherwise.
        masks: "use" ignores the pixels where a picture's mask is black, and "invert" the others.
        transparency: "keep" gives transparent pictures an `alpha`, and "flatten" does not.
        fisheye: "full" keeps a fisheye's angle, and "crop" cuts a pinhole's picture out of it.
        split_lists: whether lists such as `test_filenames` decide the split.
        progress: whether to show a bar at a terminal while poses are found.
    """
    reading = Reading.checked(
        downscale,
        holdout,
        background,
        origin,
        masks=masks,
        transparency=transparency,
        fisheye=fisheye,
        split_lists=split_lists,
    )
    path = as_path("path", path)
    workspace = None if workspace is None else as_path("workspace", workspace)
    with torch.device("cpu"):  # whatever torch's default device is
        found = with_poses(open_capture(path), workspace, progress=progress)
        shots = split(found.shots, reading.holdout, split_lists=reading.split_lists)
        return read_capture(path, found, shots, reading)
