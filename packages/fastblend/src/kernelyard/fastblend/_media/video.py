"""Reading video files."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from av.video.reformatter import Interpolation, VideoReformatter
from torch import Tensor

from .source import MAX_PIXELS, Clip, MediaError, note, require_size, resized
from .threads import CONVERTERS, mapped_ahead

# swscale's default rounding darkens every frame by about a level.
_EXACT = (
    Interpolation.BILINEAR
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}
_of_thread = threading.local()


@contextmanager
def opened(path: Path, mode: Any = "r", *, called: Path | None = None) -> Iterator[Any]:
    """An absolute path cannot be taken for a URL."""
    try:
        with av.open(str(path.absolute()), mode) as container:
            yield container
    except av.InvalidDataError:
        raise MediaError(called or path, "it is not a video, or it is damaged") from None
    except av.FFmpegError as error:
        raise MediaError(called or path, error) from None


def converted(frame: Any, *arguments: Any, **options: Any) -> Any:
    """`reformat`, with a converter that each thread keeps."""
    if not hasattr(_of_thread, "converter"):
        _of_thread.converter = VideoReformatter()
    return _of_thread.converter.reformat(
        frame, *arguments, interpolation=_EXACT, threads=1, **options
    )


def _exactly(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


class Video(Clip):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.times: list[tuple[int | None, int]] = []  # of the frames read: when, and how long
        with opened(path) as container:
            stream = self._stream_of(container)
            first = next(self._decoded(container), None)
            if first is None:
                raise MediaError(path, "it holds no frames")
            self.count, self.time_base = stream.frames or None, _exactly(stream.time_base)
            self.rate = _exactly(stream.guessed_rate or stream.average_rate or 30)
            self.pixel_aspect = stream.sample_aspect_ratio
            self.has_sound = bool(container.streams.audio)
        self.first = first  # for its format and its tags
        self.quarter_turns = round(first.rotation / 90) % 4
        self.size = (
            (first.width, first.height) if self.quarter_turns % 2 else (first.height, first.width)
        )
        parts = first.format.components
        grey = len(parts) == 1 and not first.format.has_palette
        self.channels = 1 if grey else 3 + any(part.is_alpha for part in parts)
        if (bits := max(part.bits for part in parts)) > 8:
            note(f"{path} has {bits} bits a channel, and is read in 8")

    def _stream_of(self, container: Any) -> Any:
        cover = av.stream.Disposition.attached_pic
        stream = next((x for x in container.streams.video if not x.disposition & cover), None)
        if stream is None or stream.codec_context is None:
            raise MediaError(self.path, "it holds no video that can be decoded")
        return stream

    def _decoded(self, container: Any) -> Iterator[Any]:
        stream, damaged = self._stream_of(container), False
        context = stream.codec_context
        if context.width and context.height:
            require_size(self.path, context.height, context.width)
        context.thread_type, context.thread_count = "AUTO", CONVERTERS
        context.options = {"max_pixels": str(MAX_PIXELS)}
        for packet in container.demux(stream):
            if not packet.size and damaged:
                raise MediaError(self.path, "it is cut off")
            damaged = packet.is_corrupt
            yield from packet.decode()

    def _timed(self) -> Generator[Any, None, None]:
        times = self.times = []
        with opened(self.path) as container:
            for frame in self._decoded(container):
                times.append((frame.pts, frame.duration))
                yield frame

    def _upright(self, frame: Any) -> Tensor:
        size, form = (self.first.width, self.first.height), FORMATS[self.channels]
        pixels = converted(frame, *size, form, src_color_range=frame.color_range).to_ndarray()
        upright = np.rot90(np.atleast_3d(pixels), self.quarter_turns)
        # A frame that needed no conversion is still the decoder's.
        own = frame.format.name != form and not self.quarter_turns
        return resized(torch.from_numpy(upright if own else upright.copy()), self.size)

    def __iter__(self) -> Iterator[Tensor]:
        """One thread drives the decoder, and a few more convert its colours."""
        with (
            closing(self._timed()) as frames,
            closing(mapped_ahead(lambda _: next(frames, None), repeat(None), 1)) as decoded,
        ):
            present = takewhile(lambda frame: frame is not None, decoded)
            yield from mapped_ahead(self._upright, present, CONVERTERS)
