"""Keeping the pixels that do not fit in memory in a file, which the views then map."""

import errno
import mmap
import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import torch

from .capture import View, pictures_of

MEMORY_BYTES = 2**31  # of pixels that stay in memory
# A fault maps a whole huge page of the cache, which must not reach into another view's pixels.
_ALIGNMENT = 2**21
_MOUNTS = Path("/proc/self/mounts")
_IN_MEMORY = ("tmpfs", "ramfs")
_SECOND_CHOICE = "/var/tmp"  # which is on a disk even where /tmp is not
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Plane(NamedTuple):
    start: int
    dtype: torch.dtype  # of one byte
    shape: torch.Size


class Spooled(NamedTuple):
    """A view whose pixels are in the file."""

    without_pixels: View
    planes: dict[str, _Plane]
    start: int
    length: int


def _is_in_memory(folder: Path) -> bool:
    if not _MOUNTS.exists():
        return False
    rows = (line.split() for line in _MOUNTS.read_text(errors="replace").splitlines())
    kinds = {Path(place.replace("\\040", " ")): kind for _, place, kind, *_ in rows}
    real = folder.resolve()
    return next((kinds[each] for each in (real, *real.parents) if each in kinds), "") in _IN_MEMORY


def _folder_on_disk() -> Path:
    usual = Path(tempfile.gettempdir())
    for folder in (usual, Path(_SECOND_CHOICE)):
        if os.access(folder, os.W_OK) and not _is_in_memory(folder):
            return folder
    message = "it is in memory, so spooling pictures there saves none; set TMPDIR to a disk"
    warnings.warn(f"{usual}: {message}", stacklevel=2)
    return usual


def _bytes_of(view: View) -> int:
    return sum(plane.numel() for plane in pictures_of(view).values())


class Spool(ExitStack):
    """Any number of threads may `keep` views. Then `restore` them all, before the spool closes.

    The file has no name, so it goes with the last view, however the program ends.
    """

    def __init__(self, pictures: int) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._pictures_left = pictures
        self._memory_left = MEMORY_BYTES
        self._folder = Path()
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | None = None

    def keep(self, views: Sequence[View]) -> Sequence[View | Spooled]:
        """Takes the views of one picture."""
        size = sum(map(_bytes_of, views))
        with self._lock:
            to_come = size * self._pictures_left
            self._pictures_left -= 1
            if size <= self._memory_left:
                self._memory_left -= size
                return views
            try:
                file = self._file or self._open(to_come)
                return [self._write(file, view) for view in views]
            except OSError as error:
                if error.errno not in _OUT_OF_ROOM:
                    raise
                reason = (
                    f"there is no room for {to_come / 2**30:.1f} GiB more of the pictures that do"
                    " not fit in memory; set TMPDIR to a larger disk, or raise the downscale"
                )
                raise OSError(error.errno, reason, str(self._folder)) from None

    def _open(self, to_come: int) -> IO[bytes]:
        self._folder = _folder_on_disk()
        if shutil.disk_usage(self._folder).free < to_come:  # say so now, and not in some minutes
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # With a buffer, closing the file would fail a second time on a full disk.
        file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        self._file = self.enter_context(file)
        return file

    def _write(self, file: IO[bytes], view: View) -> Spooled:
        start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)  # the gap takes no room
        planes = {}
        for name, plane in pictures_of(view).items():
            planes[name] = _Plane(file.tell(), plane.dtype, plane.shape)
            unwritten = plane.contiguous().numpy().data.cast("B")
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
        return Spooled(view._replace(**dict.fromkeys(planes)), planes, start, file.tell() - start)

    def restore(self, kept: View | Spooled) -> View:
        if isinstance(kept, View):
            return kept
        assert self._file
        if self._mapping is None:
            # One for all, since each takes a descriptor. It is shared, so that pixels which a
            # caller changes are not lost with their pages.
            self._mapping = mmap.mmap(self._file.fileno(), 0)
        planes = {
            name: torch.frombuffer(
                self._mapping, dtype=plane.dtype, count=plane.shape.numel(), offset=plane.start
            ).view(plane.shape)
            for name, plane in kept.planes.items()
        }
        view = kept.without_pixels._replace(**planes)
        view._drop_pages = partial(
            self._mapping.madvise, mmap.MADV_DONTNEED, kept.start, kept.length
        )
        return view
