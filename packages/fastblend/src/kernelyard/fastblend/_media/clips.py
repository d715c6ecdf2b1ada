"""Opening clips, and reading two of them together."""

from collections import deque
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from torch import Tensor

from .._runtime import FileError
from .pictures import SUFFIXES, Folder
from .source import Clip, note
from .video import Video


def open_clip(path: Path) -> Clip:
    """Opens a video, a folder of pictures or one picture."""
    if not path.exists():
        raise FileError(path, "there is no such file or folder")
    return Folder(path) if path.is_dir() or path.suffix.lower() in SUFFIXES else Video(path)


def in_step(guide: Clip, style: Clip) -> tuple[Iterator[Tensor], Iterator[Tensor]]:
    """Returns the frames of each clip, both cut to the length of the shorter, with a note.

    Read them in turn, the guide's frame first: that is what fetches the style's.
    """
    # `itertools.tee` would do, but it keeps a block of 57 frames alive.
    waiting_styles: deque[Tensor] = deque()

    def guide_frames() -> Iterator[Tensor]:
        for number, (guide_frame, style_frame) in enumerate(zip_longest(guide, style)):
            if guide_frame is None or style_frame is None:
                shorter, longer = (guide, style) if guide_frame is None else (style, guide)
                note(f"{shorter.path} has only {number} frames, so {longer.path} is cut to as many")
                longer.shortened = True
                return
            waiting_styles.append(style_frame)
            yield guide_frame

    def style_frames() -> Iterator[Tensor]:
        while waiting_styles:
            yield waiting_styles.popleft()

    return guide_frames(), style_frames()
