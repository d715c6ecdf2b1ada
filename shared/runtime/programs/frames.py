"""A folder of frames as an output. Importing this module imports Pillow.

Each frame holds a seal: a checksum of the file's name and its other bytes. So a later run can tell
an earlier run's frames, which it removes, from everything else, which it must keep. A frame that
was painted on or renamed no longer matches its seal, and counts as the user's.
"""

import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from .decoding import Storage
from .files import FileError, preparing, publishing, some_of
from .outputs import require_apart
from .picture_files import PICTURE_FORMATS, png_chunk
from .staging import is_staging

_SUFFIXES = [each.suffix for each in PICTURE_FORMATS.values()]
_PNG_END = png_chunk(b"IEND", b"")
_DPX_CREATOR = slice(160, 260)  # in its header
_PLAIN_PNG = Storage()


def _seal(name: str, body: bytes) -> bytes:
    checksum = zlib.crc32(body, zlib.crc32(name.encode(errors="surrogateescape")))
    return b"Kernelyard frame\0%08x" % checksum


_SEAL_BYTES = len(_seal("", b""))
_PNG_SEAL_BYTES = len(png_chunk(b"tEXt", _seal("", b"")))


def _sealed(name: str, content: bytes) -> bytes:
    """A PNG's seal is its last text, a DPX's is its creator, and the others' follows their end."""
    if name.endswith(".png"):
        body = content[: -len(_PNG_END)]
        return body + png_chunk(b"tEXt", _seal(name, body)) + _PNG_END
    if name.endswith(".dpx"):
        before, after = content[: _DPX_CREATOR.start], content[_DPX_CREATOR.stop :]
        room = _DPX_CREATOR.stop - _DPX_CREATOR.start
        return before + _seal(name, before + after).ljust(room, b"\0") + after
    return content + _seal(name, content)


def _is_sealed(file: Path) -> bool:
    if file.suffix not in _SUFFIXES or file.is_symlink() or not file.is_file():
        return False
    try:
        content = file.read_bytes()
    except OSError:
        return False
    if file.suffix == ".png":
        unsealed = content[: -_PNG_SEAL_BYTES - len(_PNG_END)] + _PNG_END
    else:
        unsealed = content if file.suffix == ".dpx" else content[:-_SEAL_BYTES]
    return content == _sealed(file.name, unsealed)


class FrameFolder:
    """A folder that is to hold this run's frames. Making it checks that nothing would be lost.

    Args:
        stems: the frames' names, without their suffix. By default they count from 00000.
        inputs: the files and folders that the job reads. None of them is replaced or removed.
        overwrite: whether a frame may replace a file that is not an earlier run's frame.
        exif: the tags that each frame carries.
        storage: the frames' format, one of `PICTURE_FORMATS`, with a depth that it has.
    """

    def __init__(
        self,
        path: Path,
        stems: Sequence[str] = (),
        *,
        inputs: Collection[Path] = (),
        overwrite: bool = False,
        exif: bytes = b"",
        storage: Storage = _PLAIN_PNG,
    ) -> None:
        if path.exists() and not path.is_dir():
            raise FileError(path, "it is not a folder")
        self._path = path
        self._storage, self._format = storage, PICTURE_FORMATS[storage.format]
        self._names = [stem + self._format.suffix for stem in stems]
        self._inputs = inputs
        self._overwrite = overwrite
        self._exif = exif
        # A video's length is known only at its end, so any numbered file may be in the way.
        pattern = re.compile("[0-9]{5,}" + re.escape(self._format.suffix))
        numbered = (file for file in self._contents() if pattern.fullmatch(file.name.lower()))
        targets = [path / name for name in self._names] or list(numbered)
        require_apart(inputs=inputs, outputs=[path, *targets])
        self._require_replaceable(targets)

    @contextmanager
    def writing(self) -> Iterator[Callable[[int, Tensor], None]]:
        """Yields `save(number, pixels)`, which any thread may call.

        The pixels are [H, W, C]: uint8, uint16, or float32 in which 1 is white.
        The frames appear, and the earlier run's go, only if all goes well.
        """
        with preparing(self._path) as staged:

            def save(number: int, pixels: Tensor) -> None:
                if pixels.shape[2] > 4:
                    raise ValueError(
                        f"frames: a picture has at most 4 channels, got {pixels.shape[2]}"
                    )
                name = self._names[number] if self._names else f"{number:05d}{self._format.suffix}"
                content = self._format.encode(pixels.cpu().numpy(), self._storage, self._exif)
                (staged / name).write_bytes(_sealed(name, content))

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
