"""Finding pictures by the names that captures give them."""

import os
import re
from pathlib import Path, PurePosixPath

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _is_picture(path) and path.is_file())


def with_slashes(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


class Finder:
    """Copies in other folders often differ in their suffix, or in case."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}
        self._sizes: dict[Path, list[Path]] = {}

    def sizes_of(self, folder: Path) -> list[Path]:
        """`images`, and any `images_2`, `images_4` and so on beside it."""
        if folder not in self._sizes:
            pattern = re.escape(folder.name) + "_[0-9]+"
            others = sorted(folder.parent.glob("*_*")) if folder.name.lower() == "images" else []
            self._sizes[folder] = [folder, *(x for x in others if re.fullmatch(pattern, x.name))]
        return self._sizes[folder]

    def find(self, folder: Path, name: str) -> list[Path]:
        found = (self._one(each / with_slashes(name)) for each in self.sizes_of(folder))
        return [path for path in found if path]

    def _one(self, path: Path) -> Path | None:
        if os.path.isfile(path):  # noqa: PTH113 (this one also answers for impossible names)
            return path
        if not os.path.isdir(path.parent):  # noqa: PTH112
            return None
        if path.parent not in self._listings:
            self._listings[path.parent] = {p.stem.lower(): p for p in pictures_in(path.parent)}
        stem = path.stem if _is_picture(path) else path.name
        return self._listings[path.parent].get(stem.lower())
