"""Taking a video's sharp frames for photographs. Importing this module imports PyAV."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._runtime import FileError, preparing, publishing
from .._runtime.programs.video import reformat
from .._runtime.programs.video_reader import VideoReader
from .digests import sha256_of
from .folders import pictures_in
from .progress import Show, stages
from .shots import Survey

_MOST_FRAMES = 300  # that are kept
_LEAST_FRAMES = 50  # that are kept of a long video, however little it moves
_LEAST_PATIENCE = 4  # frames, after which a span ends though nothing has moved
_SHARPNESS_SIDE = 640  # pixels; at this size noise has averaged out, and blur has not
_THUMBNAIL = (32, 32)  # too coarse to show blur
_LEAST_CHANGE = 0.25  # of a thumbnail, as a share of its contrast: a shift of about a pixel
_MAX_STEM = 40  # characters of the video's name that its frames get
_JPEG_QUALITY = 95


class _Frame(NamedTuple):
    number: int
    decoded: Any
    sharpness: float
    thumbnail: NDArray[np.float32]


def _measured(number: int, decoded: Any) -> _Frame:
    scale = min(1, _SHARPNESS_SIDE / max(decoded.width, decoded.height))
    width, height = (max(3, round(scale * side)) for side in (decoded.width, decoded.height))
    small = reformat(decoded, width=width, height=height, format="gray").to_ndarray()
    grey = small.astype(np.float32)
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    laplacian = around - 4 * grey[1:-1, 1:-1]
    thumbnail = np.array(Image.fromarray(grey).resize(_THUMBNAIL, Image.Resampling.BOX))
    return _Frame(number, decoded, float(laplacian.var()), thumbnail - thumbnail.mean())


def _has_moved(first: _Frame, frame: _Frame) -> bool:
    change = np.abs(frame.thumbnail - first.thumbnail).mean()
    return bool(change > _LEAST_CHANGE * np.abs(first.thumbnail).mean())


def _sharpest(frames: Iterable[_Frame], count: int) -> Iterator[_Frame]:
    """One of each span. A span lasts until the view has changed, so that a pause yields little."""
    patience = max(_LEAST_PATIENCE, math.ceil(count / _LEAST_FRAMES))
    first = best = None
    for frame in frames:
        if first and best:
            slot, first_slot = (each.number * _MOST_FRAMES // count for each in (frame, first))
            is_due = _has_moved(first, frame) or frame.number - first.number >= patience
            if slot > first_slot and is_due:
                yield best
                first = best = None
        first = first or frame
        if not best or frame.sharpness > best.sharpness:
            best = frame
    if best:
        yield best


def _picture(video: VideoReader, frame: _Frame) -> Image.Image:
    """Upright, and with square pixels, since the lens that is fitted has one focal length."""
    image = Image.fromarray(video.pixels_of(frame.decoded).squeeze()).convert("RGB")
    aspect = float(video.pixel_aspect or 1)
    if video.orientation.is_transposed:
        aspect = 1 / aspect
    width, height = image.width * min(1, aspect), image.height / max(1, aspect)
    return image.resize((max(1, round(width)), max(1, round(height))), Image.Resampling.LANCZOS)


def _write_frames(path: Path, folder: Path, show: Show) -> None:
    video = VideoReader(path)
    count = video.stated_count or sum(1 for _ in video.decode())

    def measured(decoded_frames: Iterable[Any]) -> Iterator[_Frame]:
        for number, decoded in enumerate(decoded_frames):
            show("frames", number, count)
            yield _measured(number, decoded)

    stem = path.stem.lstrip(".")[:_MAX_STEM]
    with closing(video.decode()) as decoded_frames:
        for frame in _sharpest(measured(decoded_frames), count):
            file = folder / f"{stem}_{frame.number:06}.jpg"
            _picture(video, frame).save(file, quality=_JPEG_QUALITY, subsampling="4:4:4")
    if (kept := len(pictures_in(folder))) < 3:
        reason = f"it is too short, or moves too little: only {kept} of its frames differ"
        raise FileError(path, f"{reason}, and finding poses takes three")


class _TemporaryFolder:
    """It goes with its last user, or with the program."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def read(path: Path, workspace: Path | None, *, may_keep: bool, progress: bool) -> Survey:
    """The video's frames as bare photographs: those that `workspace` has, or new ones."""
    name = f"frames-{sha256_of(path)[:12]}"
    owner = None
    if workspace is None or not (may_keep or (workspace / name).is_dir()):
        owner = _TemporaryFolder()
        workspace = owner.path
    folder = workspace / name
    if not pictures_in(folder):
        with preparing(workspace) as scratch, stages(shown=progress) as show:
            (unfinished := scratch / name).mkdir()
            _write_frames(path, unfinished, show)
            with publishing(workspace):
                shutil.rmtree(folder, ignore_errors=True)
                workspace.mkdir(exist_ok=True)
                unfinished.replace(folder)
    return Survey([], sources=[path], unposed=pictures_in(folder), video=path, owner=owner)
