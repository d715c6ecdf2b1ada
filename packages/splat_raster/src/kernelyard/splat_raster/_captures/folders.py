"""Finding files by the names that captures give them, which may come from another machine."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from .._runtime.programs.pictures import SUFFIXES
from .renderings import is_rendering

_MAX_PARTS = 64  # of a name that is looked for under other spellings

Parts = Sequence[str]


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _is_picture(path) and path.is_file())


def with_slashes(name: str) -> PurePosixPath:
    """A name as a path, even if it was written on Windows."""
    return PurePosixPath(name.replace("\\", "/"))


def folded(name: str) -> str:
    """The same for all spellings that macOS or Windows would take for one name."""
    return unicodedata.normalize("NFC", name).casefold()


def _exists(path: Path) -> bool:
    # Unlike pathlib, os.path does not raise for a name that is too long to exist.
    return os.path.exists(path)  # noqa: PTH110


def _only(matches: Sequence[Path], wanted: Path) -> Path | None:
    if len(matches) > 1:
        raise ValueError(f"{wanted} could be {matches[0].name} or {matches[1].name}")
    return matches[0] if matches else None


class Finder:
    """Looks files up, and remembers the folders that it has listed.

    A name matches in any letter case and Unicode form. A picture's also matches with another
    suffix, as scaled copies often have.
    """

    def __init__(self) -> None:
        self.absent: list[Path] = []
        """Places where a file was looked for, and would be taken if one appeared."""
        self._names: dict[Path, dict[str, list[Path]]] = {}
        self._stems: dict[Path, dict[str, list[Path]]] = {}
        self._scaled: dict[Path, list[Path]] = {}

    def respelled(self, path: Path) -> Path:
        """The file or folder as it is spelled on disk, as far as it is there."""
        if _exists(path) or path.parent == path or len(path.parts) > _MAX_PARTS:
            return path
        parent = self.respelled(path.parent)
        if _exists(same := parent / path.name):
            return same
        return _only(self._by_name(parent).get(folded(path.name), []), path) or same

    def scaled_folders(self, folder: Path) -> list[Path]:
        """The folder, and if it is `images` or `masks`, any such as `images_2` beside it."""
        if folder not in self._scaled:
            found = self.respelled(folder)
            kind = folded(folder.name)
            beside = self._by_name(found.parent) if kind in ("images", "masks") else {}
            others = [
                paths[0] for name, paths in beside.items() if re.fullmatch(rf"{kind}_\d+", name)
            ]
            self._scaled[folder] = [found, *others]
        return self._scaled[folder]

    def pictures(self, folder: Path, name: str, *, home: str = "images") -> list[Path]:
        """The picture that a capture in `folder` calls `name`, at each size that is on disk.

        Args:
            home: the subfolder in which such pictures usually lie.
        """
        for parts in self._readings(folder, name, home):
            # "images/a.png" may also be in images_2 or images_4.
            files = self._in_each_size(folder / parts[0], parts[1:]) if len(parts) > 1 else []
            if files := files or self._in_each_size(folder, parts):
                return files
        return []

    def file(self, folder: Path, name: str) -> Path:
        """The file that a capture in `folder` calls `name`. If there is none, where it would be."""
        places = (self.respelled(folder.joinpath(*parts)) for parts in self._readings(folder, name))
        return next(filter(os.path.isfile, places), folder / with_slashes(name))

    def _readings(self, folder: Path, name: str, home: str = "images") -> Iterator[Parts]:
        """The name as it stands, and then as if it were written elsewhere: ever shorter tails."""
        parts = with_slashes(name).parts or ("",)
        yield parts
        is_absolute = parts[0].startswith("/") or ":" in parts[0]
        if len(parts) > _MAX_PARTS or len(parts) == 1:
            return
        if not is_absolute:
            own_folder = folder.joinpath(*parts[:-1])
            if any(map(_exists, self.scaled_folders(own_folder))):
                return  # the name is right, and the file is missing
            # Beside the capture, another folder's name means other pictures: "depth/a.png".
            if len(parts) == 2 and folded(parts[0]) not in ("..", folded(folder.resolve().name)):
                return
        for start in range(1, len(parts)):
            yield (home, *parts[start:])
            yield parts[start:]

    def _in_each_size(self, folder: Path, parts: Parts) -> list[Path]:
        found = (self.picture(each.joinpath(*parts)) for each in self.scaled_folders(folder))
        files = [file for file in found if file]
        if len(files) > 1:  # an orbit's frames may lie where scaled copies would
            return [file for file in files if not is_rendering(file)] or files
        return files

    def picture(self, path: Path) -> Path | None:
        """The picture at this path, in any spelling and with any picture's suffix."""
        found = self.respelled(path)
        if os.path.isfile(found):  # noqa: PTH113
            return found
        self.absent.append(found)
        stem = path.stem if _is_picture(path) else path.name
        matches = self._by_stem(found.parent).get(folded(stem), [])
        # Files that differ in their suffix alone are one picture, and any of them will do.
        spellings = {match.stem: match for match in matches}
        return spellings.get(stem) or _only(list(spellings.values()), path)

    def _by_name(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._names:
            self._names[folder] = {}
            with suppress(OSError, ValueError):  # it is not there, or not ours to list
                for path in sorted(folder.iterdir()):
                    self._names[folder].setdefault(folded(path.name), []).append(path)
        return self._names[folder]

    def _by_stem(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._stems:
            self._stems[folder] = {}
            for path in sorted(path for paths in self._by_name(folder).values() for path in paths):
                if _is_picture(path) and path.is_file():
                    self._stems[folder].setdefault(folded(path.stem), []).append(path)
        return self._stems[folder]
