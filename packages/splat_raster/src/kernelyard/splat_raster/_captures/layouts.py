"""Working out which kind of capture a path holds, and calling its reader."""

import errno
from pathlib import Path

from . import colmap, photographs, transforms
from .folders import Finder, pictures_in
from .shots import Survey

_FOLDERS_ABOVE = 3  # searched for pictures: enough to get from colmap/sparse/0 to the project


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
            return folder / "images"
    return next((folder for folder in above if pictures_in(folder)), above[-1] / "images")


def _from_transforms(file: Path) -> Survey:
    """Reads a transforms.json, with any file of test views or COLMAP model that goes with it."""
    found = transforms.read(file)
    tests = file.with_name(file.name.replace("_train", "_test"))
    if tests != file and tests.is_file():
        found.shots.extend(transforms.read(tests, held_out=True).shots)
    model = _model_under(file.parent / "colmap" / "sparse")
    if found.points is not None or not model:
        return found
    # Older nerfstudio projects leave their points in COLMAP's world.
    document = transforms.parsed(file)
    _, points, colors = colmap.read(model, model)
    if points is None or "applied_transform" not in document:
        return found
    applied = transforms.matrix_of(document, "applied_transform").float()
    return Survey(found.shots, points @ applied[:, :3].T + applied[:, 3], colors)


def survey(path: Path, workspace: Path | None) -> Survey:
    """Reads a capture's poses. Those that have to be found first are kept in `workspace`."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "there is no such file or folder", str(path))
    if path.is_file():
        if path.suffix.lower() != ".json":
            raise ValueError(f"{path}: expected a folder, or a transforms.json")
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
    for folder in (path / "images", path / "input", path):
        if files := pictures_in(folder):
            return photographs.read(files, workspace)
    raise ValueError(f"{path}: it holds no COLMAP model, no transforms.json and no photographs")
