"""Naming the files of poses that are passed over, before poses are found anew.

Found poses have coordinates of their own, which a user who has poses would not expect.
"""

import warnings
from pathlib import Path

from .._runtime import some_of
from .endings import is_our_json

# Metashape's, RealityCapture's, Bundler's, VisualSFM's, Meshroom's, OpenMVS's and LLFF's.
_SUFFIXES = (".xml", ".csv", ".xmp", ".out", ".nvm", ".sfm", ".mvs", ".npy")
_WORDS = ("camera", "pose", "transforms", "sfm", "reconstruction", "trajectory")
_GENERAL_SUFFIXES = (".json", ".txt", ".npz")  # which count only with one of those words
_MODEL_FILES = ("cameras.bin", "cameras.txt", "images.bin", "images.txt")


def _may_hold_poses(file: Path) -> bool:
    name, suffix = file.name.lower(), file.suffix.lower()
    if name.startswith(".") or is_our_json(name):
        return False
    has_a_word = suffix in _GENERAL_SUFFIXES and any(word in name for word in _WORDS)
    return suffix in _SUFFIXES or has_a_word or name in _MODEL_FILES


def note_unread_poses(path: Path, photographs: Path, *, named_already: Path | None) -> None:
    """Looks in the capture's folder, in that of its photographs, and where models lie."""
    folders = {path, photographs, path / "sparse", *path.glob("sparse/[0-9]*")}
    files = {file for folder in folders for file in folder.glob("*") if _may_hold_poses(file)}
    names = sorted(str(file.relative_to(path)) for file in files - {named_already})
    if names:
        warnings.warn(
            f"{path}: any poses in {some_of(names)} are not read. To use them, export a whole"
            " COLMAP model, or name one transforms.json as the capture",
            stacklevel=2,
        )
