"""Hidden folders for unfinished work, and clearing away those that dead runs left.

    .unfinished-XXXXXXXX/HOST.lock   locked for as long as the run lives
    .unfinished-XXXXXXXX/work/       made once the lock is held

The system drops a lock when its process dies, however that happens.
"""

import errno
import re
import shutil
import socket
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from .signals import uninterrupted

_PREFIX = ".unfinished-"
_NAME = re.compile(re.escape(_PREFIX) + "[a-z0-9_]{8}")  # as `mkdtemp` makes it
_PRIVATE = 0o700  # the mode that `mkdtemp` gives
_ABANDONED_SECONDS = 24 * 3600
_CANNOT_LOCK = (OSError, NotImplementedError)  # held by another run, or no locks on this disk


def _lock_file(folder: Path) -> Path:
    """Named after this machine, since a network's disk may not show one's locks to another."""
    return folder / f"{socket.gethostname()}.lock"


def _is_dead(folder: Path) -> bool:
    """Whether the folder's run has ended. Without a lock to ask, a day of silence decides."""
    if _lock_file(folder).exists() and (folder / "work").is_dir():
        with FileLock(_lock_file(folder), timeout=0):  # raises while the run lives
            return True
    last_change = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
    is_private = stat.S_IMODE(folder.lstat().st_mode) == _PRIVATE
    return is_private and time.time() - last_change > _ABANDONED_SECONDS


def _remove_dead(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(*_CANNOT_LOCK):
            if _NAME.fullmatch(folder.name) and _is_dead(folder):
                shutil.rmtree(folder)


def is_staging(path: Path) -> bool:
    """Whether `path` is a folder from `staging`, or lies inside one."""
    return any(map(_NAME.fullmatch, path.parts))


def _remove(folder: Path, lock: FileLock) -> None:
    with uninterrupted():  # a second Ctrl-C would leave half of it
        shutil.rmtree(folder / "work", ignore_errors=True)
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """Yields an empty hidden folder for unfinished work, and removes it afterwards.

    The folder is on the file system of `target`, so that files can be renamed into place.
    """
    near = target if target.is_dir() else target.parent
    try:
        near.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(errno.ENOTDIR, "it is not a folder", error.filename) from None
    for parent in {near, target.parent}:
        _remove_dead(parent)
    with ExitStack() as cleanup:
        with uninterrupted():
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=near))
            lock = FileLock(_lock_file(folder))
            cleanup.callback(_remove, folder, lock)
        with suppress(*_CANNOT_LOCK):
            lock.acquire()
        (folder / "work").mkdir()
        yield folder / "work"
