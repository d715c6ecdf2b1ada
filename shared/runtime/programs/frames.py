"""A folder of PNG frames as an output. Importing this module imports Pillow.

Each frame ends in a seal: a text chunk with a checksum of the file's name and bytes. So a later run
can tell an earlier run's frames, which it removes, from everything else, which it must keep. A
frame that was painted on or renamed no longer matches its seal, and counts as the user's.
"""

import io
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import PngImagePlugin
from torch import Tensor

from .files import FileError, preparing, publishing, some_of
from .outputs import require_apart
from .pictures import as_image
from .staging import is_staging

_NUMBERED = re.compile(r"[0-9]{5,}\.png")
_LAST_CHUNK_BYTES = 12  # of a PNG's IEND


def _ending(name: str, body: bytes) -> bytes:
    """A frame's seal and its last chunk. `body` is all that comes before them."""
    checksum = zlib.crc32(body, zlib.crc32(name.encode(errors="surrogateescape")))
    ending = io.BytesIO()
    PngImagePlugin.putchunk(ending, b"tEXt", b"Kernelyard frame\0%08x" % checksum)
    PngImagePlugin.putchunk(ending, b"IEND", b"")
    return ending.getvalue()


_ENDING_BYTES = len(_ending("", b""))


def _is_sealed(file: Path) -> bool:
    if file.suffix != ".png" or file.is_symlink() or not file.is_file():
        return False
    try:
        content = file.read_bytes()
    except OSError:
        return False
    return content[-_ENDING_BYTES:] == _ending(file.name, content[:-_ENDING_BYTES])


class FrameFolder:
    """A folder that is to hold this run's frames. Making it checks that nothing would be lost.

    Args:
        stems: the frames' names, without ".png". By default they count from 00000.
        inputs: the files and folders that the job reads. None of them is replaced or removed.
        overwrite: whether a frame may replace a file that is not an earlier run's frame.
        exif: the tags that each frame carries.
    """

    def __init__(
        self,
        path: Path,
        stems: Sequence[str] = (),
        *,
        inputs: Collection[Path] = (),
        overwrite: bool = False,
        exif: bytes = b"",
    ) -> None:
        if path.exists() and not path.is_dir():
            raise FileError(path, "it is not a folder")
        self._path = path
        self._names = [f"{stem}.png" for stem in stems]
        self._inputs = inputs
        self._overwrite = overwrite
        self._exif = exif
        # A video's length is known only at its end, so any numbered file may be in the way.
        numbered = (file for file in self._contents() if _NUMBERED.fullmatch(file.name.lower()))
        targets = [path / name for name in self._names] or list(numbered)
        require_apart(inputs=inputs, outputs=[path, *targets])
        self._require_replaceable(targets)

    @contextmanager
    def writing(self) -> Iterator[Callable[[int, Tensor], None]]:
        """Yields `save(number, pixels)`, which any thread may call with [H, W, C] uint8.

        The frames appear, and the earlier run's go, only if all goes well.
        """
        with preparing(self._path) as staged:

            def save(number: int, pixels: Tensor) -> None:
                name = self._names[number] if self._names else f"{number:05d}.png"
                encoded = io.BytesIO()
                # Light compression lets the saving keep up with a GPU.
                as_image(pixels).save(encoded, "PNG", compress_level=1, exif=self._exif)
                body = encoded.getvalue()[:-_LAST_CHUNK_BYTES]
                (staged / name).write_bytes(body + _ending(name, body))

            yield save
            self._publish(list(staged.iterdir()))

    def _contents(self) -> list[Path]:
        files = self._path.iterdir() if self._path.is_dir() else ()
        return sorted(file for file in files if not is_staging(Path(file.name)))

    def _require_replaceable(self, targets: Sequence[Path]) -> None:
        for target in targets:
            if target.is_dir():
                raise FileError(target, "it is a folder, where a frame would go")
        if self._overwrite:
            return
        if foreign := [file.name for file in targets if file.exists() and not _is_sealed(file)]:
            raise FileError(
                self._path,
                f"frames would replace {some_of(foreign)}, which this program did not write, or"
                " which changed since; choose another output, or add --overwrite",
            )

    def _publish(self, frames: Sequence[Path]) -> None:
        names = {frame.name for frame in frames}
        # The user may have painted on a frame while the job ran.
        self._require_replaceable([self._path / name for name in sorted(names)])
        others = [file for file in self._contents() if file.name not in names]
        inputs = {file.resolve() for file in self._inputs} if others else set()
        stale = {file for file in others if _is_sealed(file) and file.resolve() not in inputs}
        with publishing(self._path):
            self._path.mkdir(exist_ok=True)
            for frame in frames:
                frame.replace(self._path / frame.name)
            for file in stale:
                file.unlink()
        if left := [file.name for file in others if file not in stale and file.name[0] != "."]:
            message = f"{self._path}: left as they were, and not this run's: {some_of(left)}"
            warnings.warn(message, stacklevel=2)
