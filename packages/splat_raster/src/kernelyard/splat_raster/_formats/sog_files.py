"""SOG on disk: `meta.json` and lossless WebP pictures, in a zip or side by side in a folder."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from . import sog
from .documents import parse
from .source import Source
from .stored import Stored

META = "meta.json"
_ZIP_MAGIC = b"PK\x03\x04"
_MAX_META_BYTES = 2**20
_MAX_ZIP_INFLATION = 20  # of a picture, which is packed already
_SPARE = 2**18  # Gaussians, pixels or bytes that any file may have beyond the other limits
_MAX_PADDING = 4  # pixels of a picture for each one that is needed
_MAX_BYTES_PER_PIXEL = 8
# Out of 6 and of 100. More effort takes several times as long, and saves under a hundredth.
_WEBP_METHOD, _WEBP_EFFORT = 1, 20

# Given a file's name and a limit on its size, it returns the bytes.
_ReadFile = Callable[[str, int], bytes]


def _decode_webp(name: str, content: bytes, needed: int) -> Tensor:
    from PIL import Image

    from .._runtime.programs.decoding import decoding
    from .._runtime.programs.pictures import without_decoder_warnings

    with decoding(Path(name)), without_decoder_warnings():
        image = Image.open(io.BytesIO(content), formats=["WEBP"])
    most = _MAX_PADDING * needed + _SPARE
    if not needed <= image.width * image.height <= most:
        size = f"{image.width}x{image.height}"
        raise ValueError(f"{name}: it is {size}, but needs {needed} pixels; the limit is {most}")
    with decoding(Path(name)):
        return torch.from_numpy(np.array(image.convert("RGBA")))


def _read(
    source: Source, meta_text: bytes, read_file: _ReadFile, stored_bytes: Callable[[], int]
) -> Stored:
    """`stored_bytes` tells how much of the disk the files that were read so far take."""
    meta = parse(meta_text)
    count = sog.count_of(meta)

    def read_picture(name: str, needed: int) -> Tensor:
        content = read_file(name, _MAX_BYTES_PER_PIXEL * needed + _SPARE)
        # The first picture has the low bytes of positions, which hardly shrink.
        if count > 8 * stored_bytes() + _SPARE:
            raise ValueError(f"it claims {count} Gaussians, too many for {stored_bytes()} bytes")
        return _decode_webp(name, content, needed)

    return sog.decode(meta, read_picture, note=source.note)


def _require_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{name} has {size} bytes; the limit is {limit}")


def is_unzipped(source: Source) -> bool:
    return source.name == META


def read_unzipped(source: Source) -> Stored:
    def read_file(name: str, limit: int) -> bytes:
        path = source.companion(name)
        _require_size(name, path.stat().st_size, limit)
        return path.read_bytes()

    def stored_bytes() -> int:
        return sum(path.stat().st_size for path in source.files)

    _require_size("it", source.size, _MAX_META_BYTES)
    return _read(source, source.file.read(), read_file, stored_bytes)


@contextmanager
def _unzipping() -> Iterator[None]:
    """For calls of `zipfile` alone. It raises all of these for a damaged or encrypted archive."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise ValueError(f"the zip is cut off or damaged: {error}") from None


def _meta_in(archive: zipfile.ZipFile) -> PurePosixPath | None:
    """It is inside a folder if someone zipped that."""
    paths = (path for path in map(PurePosixPath, archive.namelist()) if path.name == META)
    return min(paths, key=lambda path: len(path.parts), default=None)


def is_zipped(source: Source) -> bool:
    """Other zips are not SOG, but a damaged one that is named so gets this reader's message."""
    if not source.start.startswith(_ZIP_MAGIC):
        return False
    try:
        with _unzipping(), zipfile.ZipFile(source.file) as archive:
            return _meta_in(archive) is not None
    except ValueError:
        return source.name.endswith(".sog")


def read_zipped(source: Source) -> Stored:
    with _unzipping():
        archive = zipfile.ZipFile(source.file)
    meta = _meta_in(archive)
    if meta is None:
        raise ValueError(f"not a SOG scene: the zip has no {META}")
    members = {PurePosixPath(member.filename): member for member in archive.infolist()}

    def read_file(name: str, limit: int) -> bytes:
        if not (member := members.get(meta.parent / name)):
            raise ValueError(f"the zip has no {name!r:.80}")
        # zipfile unpacks the other methods without a bound.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is packed by a method other than deflate")
        most = min(limit, _MAX_ZIP_INFLATION * source.size + _MAX_META_BYTES)
        _require_size(name, member.file_size, most)
        with _unzipping(), archive.open(member) as file:
            return file.read(member.file_size + 1)  # at the end, it compares the checksum

    with archive:
        return _read(source, read_file(META, _MAX_META_BYTES), read_file, lambda: source.size)


def _encode_webp(pixels: Tensor) -> bytes:
    from PIL import Image

    content = io.BytesIO()
    # Without `exact`, the colour under an alpha of 0 would be lost.
    Image.fromarray(pixels.numpy()).save(
        content, "WEBP", lossless=True, exact=True, method=_WEBP_METHOD, quality=_WEBP_EFFORT
    )
    return content.getvalue()


def _contents(scene: Stored) -> dict[str, bytes]:
    """Each file by its name."""
    meta, pictures = sog.encode(scene)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        encoded = dict(zip(pictures, pool.map(_encode_webp, pictures.values()), strict=True))
    return {META: json.dumps(meta).encode(), **encoded}


def write_zipped(file: BinaryIO, scene: Stored) -> None:
    contents = _contents(scene)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in contents.items():
            # A ZipInfo has a fixed date, so the same scene gives the same file.
            archive.writestr(zipfile.ZipInfo(name), content)


def write_unzipped(file: BinaryIO, scene: Stored) -> None:
    """Writes `meta.json` to the file, and the pictures beside it."""
    contents = _contents(scene)
    file.write(contents.pop(META))
    for name, content in contents.items():
        Path(file.name).with_name(name).write_bytes(content)
