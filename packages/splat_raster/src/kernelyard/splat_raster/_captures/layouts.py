"""Which kind of capture a path is."""

from pathlib import Path

from . import colmap, photographs, transforms
from .folders import Finder, pictures_in
from .shots import Survey


def _model_under(folder: Path) -> Path | None:
    """COLMAP numbers its models as it finds them, so the first may be a scrap."""
    models = [each for each in [folder, *sorted(folder.glob("[0-9]*"))] if colmap.suffix_in(each)]

    def size(model: Path) -> int:
        return (model / f"images{colmap.suffix_in(model)}").stat().st_size

    return max(models, key=size, default=None)


def _images_for(model: Path) -> Path:
    """The nearest `images` from the model upwards; or else pictures that lie loose."""
    finder, above = Finder(), [model, *model.absolute().parents][:4]
    for folder in above:
        if any(each.is_dir() for each in finder.sizes_of(folder / "images")):
            return folder / "images"
    return next((folder for folder in above if pictures_in(folder)), above[-1] / "images")


def _from_transforms(file: Path) -> Survey:
    found, tests = transforms.read(file), file.with_name(file.name.replace("_train", "_test"))
    if tests != file and tests.is_file():
        found.shots.extend(transforms.read(tests, tested=True).shots)
    model = _model_under(file.parent / "colmap" / "sparse")
    if found.points is not None or not model:
        return found
    # Older nerfstudio projects leave their points in COLMAP's world.
    whole, (_, points, colors) = transforms.parsed(file), colmap.read(model, model)
    if points is None or "applied_transform" not in whole:
        return found
    applied = transforms.matrix_of(whole, "applied_transform").float()
    return Survey(found.shots, points @ applied[:, :3].T + applied[:, 3], colors)


def survey(path: Path, workspace: Path | None) -> Survey:
    if not path.exists():
        raise FileNotFoundError(2, "there is no such file or folder", str(path))
    if path.is_file():
        if path.suffix.lower() != ".json":
            raise ValueError(f"{path}: expected a folder, or a transforms.json")
        return _from_transforms(path)
    if model := _model_under(path / "sparse") or (path if colmap.suffix_in(path) else None):
        return colmap.read(model, _images_for(model))
    for name in ("transforms.json", "transforms_train.json"):
        if (path / name).is_file():
            return _from_transforms(path / name)
    if model := _model_under(path / "colmap" / "sparse") or _model_under(path):
        return colmap.read(model, _images_for(model))
    for folder in (path / "images", path / "input", path):
        if files := pictures_in(folder):
            return photographs.read(files, workspace)
    raise ValueError(f"{path}: it holds no COLMAP model, no transforms.json and no photographs")
