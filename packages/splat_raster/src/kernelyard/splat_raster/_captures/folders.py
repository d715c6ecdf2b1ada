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
    """A name as a path, even if it was written on Windows."""
    return PurePosixPath(name.replace("\\", "/"))


class Finder:
    """Looks pictures up, and remembers the folders that it has listed.

    A name also matches a file with another suffix or in another case, as scaled copies often are.
    """

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}  # each folder's pictures, by lower stem
        self._scaled: dict[Path, list[Path]] = {}

    def scaled_folders(self, folder: Path) -> list[Path]:
        """The folder, and if it is `images`, any `images_2`, `images_4` and so on beside it."""
        if folder not in self._scaled:
            pattern = re.escape(folder.name) + "_[0-9]+"
            others = sorted(folder.parent.glob("*_*")) if folder.name.lower() == "images" else []
            self._scaled[folder] = [folder, *(x for x in others if re.fullmatch(pattern, x.name))]
        return self._scaled[folder]

    def find(self, folder: Path, name: str) -> list[Path]:
        """The picture of this name in each of the scaled folders that has it."""
        found = (self._match(each / with_slashes(name)) for each in self.scaled_folders(folder))
        return [path for path in found if path]

    def _match(self, path: Path) -> Path | None:
        # Unlike pathlib, os.path does not raise for a name that is too long to exist.
        if os.path.isfile(path):  # noqa: PTH113
            return path
        if not os.path.isdir(path.parent):  # noqa: PTH112
            return None
        if path.parent not in self._listings:
            self._listings[path.parent] = {p.stem.lower(): p for p in pictures_in(path.parent)}
        stem = path.stem if _is_picture(path) else path.name
        return self._listings[path.parent].get(stem.lower())
