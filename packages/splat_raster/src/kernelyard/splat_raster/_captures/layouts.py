"""Working out which kind of capture a path holds, and calling its reader."""

import errno
import re
import warnings
from collections import defaultdict
from pathlib import Path

from . import colmap, transforms
from .colmap_library import has_pycolmap
from .endings import is_our_json
from .folders import Finder, pictures_in
from .frame_cameras import matrix_of
from .mask_files import files_of_masks
from .points import WITHOUT_POINTS, with_points_beside
from .renderings import is_rendering
from .shots import Shot, Survey, note_left_out
from .unread_poses import note_unread_poses

_FOLDERS_ABOVE = 3  # searched for pictures: enough to get from colmap/sparse/0 to the project
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".3gp", ".mts", ".mpg")
_TRANSFORMS = re.compile(r".*transforms.*\.json", re.IGNORECASE)


def _model_under(folder: Path) -> Path | None:
    """The largest COLMAP model in the folder or its numbered subfolders, if there is one.

    COLMAP numbers its models as it finds them, so the first may be a scrap.
    """
    candidates = [folder, *sorted(folder.glob("[0-9]*"))]
    models = [candidate for candidate in candidates if colmap.model_suffix(candidate)]

    def size(model: Path) -> int:
        return (model / f"images{colmap.model_suffix(model)}").stat().st_size

    return max(models, key=size, default=None)


def _images_for(model: Path) -> Path:
    """A model's pictures: the nearest `images` above it, or else the nearest folder with any."""
    finder, above = Finder(), [model, *model.absolute().parents[:_FOLDERS_ABOVE]]
    for folder in above:
        if any(each.is_dir() for each in finder.scaled_folders(folder / "images")):
            return finder.respelled(folder / "images")
    return next((folder for folder in above if pictures_in(folder)), above[-1] / "images")


def _with_colmaps_points(file: Path, found: Survey) -> Survey:
    model = _model_under(file.parent / "colmap" / "sparse")
    if found.points is not None or not model:
        return found
    # Older nerfstudio projects leave their points in COLMAP's world.
    document = transforms.parsed(file)
    if "applied_transform" not in document:
        return found
    if not has_pycolmap():
        message = f"{model}: its points need pycolmap, {WITHOUT_POINTS}"
        warnings.warn(message, stacklevel=2)
        return found
    older = colmap.read(model, model)
    if older.points is None:
        return found
    applied = matrix_of(document, "applied_transform")
    return found._replace(
        points=older.points @ applied[:, :3].T + applied[:, 3],
        colors=older.colors,
        sources=[*found.sources, *older.sources],
    )


def _from_transforms(file: Path) -> Survey:
    """Reads a transforms.json, with any file of test views or of points that goes with it."""
    found = transforms.read(file)
    tests = file.with_name(file.name.replace("_train", "_test"))
    if tests != file and tests.is_file():
        more = transforms.read(tests, held_out=True)
        found = found._replace(
            shots=found.shots + more.shots, sources=[*found.sources, *more.sources]
        )
    return with_points_beside(_with_colmaps_points(file, found), [file.parent])


def _bare_photographs(path: Path) -> list[Path]:
    """Our own renderings count as photographs only where there is nothing else."""
    folders = (path / "images", path / "input", path, Finder().respelled(path / "images"))
    listings = [pictures_in(folder) for folder in folders]
    for pictures in listings:
        if photographs := [file for file in pictures if not is_rendering(file)]:
            return photographs
    return next(filter(None, listings), [])


def _only_transforms(path: Path) -> Path | None:
    """Such as transforms_undistorted.json, unless there are several to choose from."""
    names = {file.name for file in path.glob("[!.]*") if _TRANSFORMS.fullmatch(file.name)}
    names = {name for name in names if not is_our_json(name)}
    for name in [name for name in names if "_train" in name]:
        names -= {name.replace("_train", "_test"), name.replace("_train", "_val")}
    return path / names.pop() if len(names) == 1 else None


def _without_usual_poses(path: Path) -> Survey:
    """Reads a folder that has neither a COLMAP model nor a file called transforms.json."""
    photographs = _bare_photographs(path)
    if file := _only_transforms(path):
        try:
            found = _from_transforms(file)
        except ValueError as error:
            if not photographs:
                raise
            warnings.warn(f"{error}; so its poses are not used", stacklevel=2)
        else:
            if not photographs or any(shot.files for shot in found.shots):
                return found._replace(passed_over=photographs)
            warnings.warn(f"{file}: none of its pictures is there, so it is not used", stacklevel=2)
    note_unread_poses(path, photographs[0].parent if photographs else path, named_already=file)
    if not photographs:
        raise ValueError(f"{path}: it holds no COLMAP model, no transforms.json and no photographs")
    return Survey([], unposed=photographs)


def _read(path: Path) -> Survey:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "there is no such file or folder", str(path))
    if path.is_file():
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return Survey([], sources=[path], video=path)
        if path.suffix.lower() != ".json":
            raise ValueError(f"{path}: expected a folder, a transforms.json or a video")
        return _from_transforms(path)
    if model := _model_under(path / "sparse"):
        return colmap.read(model, _images_for(model))
    if colmap.model_suffix(path):
        return colmap.read(path, _images_for(path))
    for name in ("transforms.json", "transforms_train.json"):
        if (path / name).is_file():
            return _from_transforms(path / name)
    if model := _model_under(path / "colmap" / "sparse") or _model_under(path):
        return colmap.read(model, _images_for(model))
    return _without_usual_poses(path)


def _without_rivals(path: Path, shots: list[Shot]) -> list[Shot]:
    """Where two names led to one file, keeps the one that spells it exactly, if either does.

    "left/a.png" and "right/a.png" from another machine would both end up at "images/a.png".
    """
    names_of = defaultdict(set)
    for shot in (shot for shot in shots if shot.files):
        names_of[shot.files[0]].add(shot.name)
    rivals: set[str] = set()
    for file, names in names_of.items():
        if len(names) > 1:
            spellings = (f"/{file.as_posix()}", f"/{file.with_suffix('').as_posix()}")
            exact = {name for name in names for each in spellings if each.endswith(f"/{name}")}
            if not exact:
                first, second, *_ = sorted(names)
                raise ValueError(f"{path}: {file} could be its picture {first}, or its {second}")
            rivals |= names - exact
    note_left_out(path, sorted(rivals), "for being missing")
    return [shot for shot in shots if shot.name not in rivals]


def survey(path: Path) -> Survey:
    """Reads what a capture's files say. It finds no poses for bare photographs."""
    found = _read(path)
    found = found._replace(shots=_without_rivals(path, found.shots))
    return found._replace(sources=[*found.sources, *files_of_masks(path, found.pictures())])
