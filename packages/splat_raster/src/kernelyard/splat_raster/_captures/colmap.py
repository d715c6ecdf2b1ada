"""A COLMAP model, with the pictures and the other files that go with it."""

import warnings
from pathlib import Path

from .._runtime import blaming
from . import colmap_binary, colmap_text
from .colmap_library import require_pycolmap
from .folders import Finder, pictures_in
from .points import WITHOUT_POINTS, with_points_beside
from .renderings import is_rendering
from .shots import Shot, Survey, note_left_out
from .split_lists import with_lists

_MAX_BYTES = 2**33  # of each file
_TEST_LIST = "test.txt"  # of Inria's trainer: a name on each line


def model_suffix(folder: Path) -> str | None:
    """Returns ".bin" or ".txt" if the folder holds a COLMAP model, and otherwise None."""
    for suffix in (".bin", ".txt"):
        if (folder / f"cameras{suffix}").is_file() and (folder / f"images{suffix}").is_file():
            return suffix
    return None


def _unposed(shots: list[Shot], images: Path) -> list[Path]:
    """The photographs that lie beside the posed ones, and are not in the model."""
    used = {file for shot in shots for file in shot.files}
    folders = sorted({file.parent for file in used if images in file.parents})
    others = [file for folder in folders for file in pictures_in(folder) if file not in used]
    return [file for file in others if not is_rendering(file)]


def _places_of_a_cloud(model: Path) -> list[Path]:
    """The model's folder; and for one in `sparse`, that folder and the project's."""
    if model.name == "sparse":
        return [model, model.parent]
    return [model, *_places_of_a_cloud(model.parent)] if model.parent.name == "sparse" else [model]


def read(folder: Path, images: Path) -> Survey:
    """Reads the model in `folder`, whose pictures are named from the folder `images`."""
    require_pycolmap()
    finder, suffix, tests = Finder(), model_suffix(folder), folder / _TEST_LIST
    own_files = [*(folder / f"{kind}{suffix}" for kind in colmap_binary.KINDS), tests]
    with blaming(folder):
        for file in own_files:
            if file.is_file() and file.stat().st_size > _MAX_BYTES:
                raise ValueError(f"{file.name} is larger than the limit of 8 GiB")
        found = (colmap_text if suffix == ".txt" else colmap_binary).read(folder)
        shots = [shot._replace(files=finder.pictures(images, shot.name)) for shot in found.shots]
        if tests.is_file():
            shots = with_lists(tests, shots, test=colmap_text.names_in(tests))
    unposed = _unposed(shots, images)
    note_left_out(images, [file.name for file in unposed], "for having no pose")
    found = found._replace(shots=shots, sources=[*own_files, *unposed, *finder.absent])
    found = with_points_beside(found, _places_of_a_cloud(folder))
    if found.points is None:
        warnings.warn(f"{folder} has no points, {WITHOUT_POINTS}", stacklevel=2)
    return found
