"""A scene file that is open for reading."""

import io
import warnings
from pathlib import Path, PurePosixPath
from typing import BinaryIO

_SNIFFED_BYTES = 16


class Source:
    """What a format's reader is given.

    Attributes:
        name: the file's, in lower case.
        start: its first bytes.
        spz_axes: the axes to assume for an `.spz` that does not name its own.
        files: this one, and each other one that the reader has asked for.
    """

    def __init__(self, path: Path, file: BinaryIO, *, spz_axes: str | None = None) -> None:
        self.path, self.file, self.spz_axes = path, file, spz_axes
        self.name = path.name.lower()
        self.files = [path]
        self.start = file.read(_SNIFFED_BYTES)
        self.size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def note(self, message: str) -> None:
        warnings.warn(f"{self.path}: {message}", stacklevel=2)

    def companion(self, name: str) -> Path:
        """A file that this one names. A scene from a stranger must not reach outside its folder."""
        folder = self.path.parent
        relative = PurePosixPath(name.replace("\\", "/"))
        outside = f"it names {name!r:.80}, but only files inside its own folder are read"
        if relative.is_absolute() or ".." in relative.parts or ":" in name:
            raise ValueError(outside)
        path = folder / relative
        try:
            is_file = path.is_file()
        except OSError:  # the name is too long
            is_file = False
        if not is_file:
            raise ValueError(f"it needs the file {name!r:.80} beside it, which is missing")
        # A download cache links every file, this one too, into one folder of its own.
        homes = folder.resolve(), self.path.resolve().parent
        if not any(path.resolve().is_relative_to(home) for home in homes):
            raise ValueError(outside)
        self.files.append(path)
        return path
