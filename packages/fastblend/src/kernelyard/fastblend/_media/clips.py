"""Opening clips, and reading two of them together."""

import os
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from torch import Tensor

from .._frames import twice
from .._runtime import FileError
from .._runtime.programs.pictures import open_picture, without_decoder_warnings
from .animation import Animation
from .pictures import PICTURE_SUFFIXES, Folder
from .source import MAX_PIXELS, Clip, note
from .video import Video

_GIF_END = b"\0;"
_GIF_TAIL_BYTES = 256  # in which the end is sought, since some programs pad a file


def _is_picture(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix == ".gif":  # web sites hand out videos under this name too
        with file.open("rb") as content:
            return content.read(3) == b"GIF"
    return suffix in (*PICTURE_SUFFIXES, ".apng")


def _note_if_gif_has_no_end(path: Path) -> None:
    """A GIF states no length. Only its last bytes show that no frames are missing."""
    with path.open("rb") as content:
        content.seek(max(0, content.seek(0, os.SEEK_END) - _GIF_TAIL_BYTES))
        if _GIF_END not in content.read():
            note(f"{path} lacks the end of a GIF, so it may be cut off")


def open_clip(path: Path) -> Clip:
    """Opens a video, a folder of pictures, an animation or one picture."""
    if not path.exists():
        raise FileError(path, "there is no such file or folder")
    if path.is_dir():
        return Folder(path)
    if not _is_picture(path):
        return Video(path)
    with without_decoder_warnings(), open_picture(path, max_pixels=MAX_PIXELS) as picture:
        is_animated = picture.frame_count > 1
    clip = Animation(path) if is_animated else Folder(path)
    if path.suffix.lower() == ".gif":
        _note_if_gif_has_no_end(path)
    return clip


def in_step(guide: Clip, style: Clip) -> tuple[Iterator[Tensor], Iterator[Tensor]]:
    """Returns the frames of each clip, both cut to the length of the shorter, with a note."""

    def pairs() -> Iterator[tuple[Tensor, Tensor]]:
        for number, (guide_frame, style_frame) in enumerate(zip_longest(guide, style)):
            if guide_frame is None or style_frame is None:
                shorter, longer = (guide, style) if guide_frame is None else (style, guide)
                note(f"{shorter.path} has only {number} frames, so {longer.path} is cut to as many")
                longer.shortened = True
                return
            yield guide_frame, style_frame

    for_guide, for_style = twice(pairs())
    return (frame for frame, _ in for_guide), (frame for _, frame in for_style)
