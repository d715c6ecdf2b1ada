"""Encoding frames with the timing, colours, rotation and sound of the clip that they came from."""

import math
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._runtime.programs.video import SRGB, SUFFIXES_WITH_ALPHA, ColourTags, Container, Encoder
from .pixels import FORMATS, in_colour
from .sound import Sound
from .source import Clip, note
from .timing import DEFAULT_RATE, Timeline
from .video import Video


class ClipEncoder:
    """Writes an output's streams. Each frame goes through `as_stored`, `convert` and `encode`.

    Args:
        path: the output's, for its suffix and for notes.
        like: the clip with a rate whose timing the output takes, if there is one. A video also
            lends its colours and rotation.
        rate: a steady frame rate, in place of that clip's timing.
        sound_source: the container to take the sound from, if any.
    """

    _encoder: Encoder  # made for the first frame, which gives the size and the channels

    def __init__(
        self,
        output: Container,
        path: Path,
        *,
        like: Clip | None,
        rate: Fraction | None,
        quality: int,
        sound_source: Container | None,
    ) -> None:
        self._output = output
        self._path = path
        self._like = like.reader if isinstance(like, Video) else None
        self._quality = quality
        self._sound_source = sound_source
        self._sound: Sound | None = None
        self._started = False
        if rate is None and like is not None:
            self._timeline = Timeline(like.rate or DEFAULT_RATE, like)
        else:
            self._timeline = Timeline(rate or DEFAULT_RATE, None)

    def as_stored(self, frame: Tensor) -> NDArray[np.uint8]:
        """Returns the frame as the file holds it: in colour, and turned as the source's were."""
        pixels = in_colour(frame.cpu()).numpy()
        if self._like is not None:
            pixels = self._like.orientation.as_stored(pixels)
        if not self._started:
            height, width, channels = pixels.shape
            self._add_streams(height, width, has_alpha=FORMATS[channels].has_alpha)
            self._started = True
        return pixels

    def convert(self, pixels: NDArray[np.uint8]) -> av.VideoFrame:
        """Converts the colours. Any number of threads may call it at once."""
        return self._encoder.convert(pixels)

    def encode(self, frame: av.VideoFrame) -> None:
        """Adds the next frame, and the sound up to its start. One thread calls it, in order."""
        start, duration = self._timeline.advance()
        self._encoder.encode(frame, start=start, duration=duration)
        if self._sound is not None:
            self._sound.write_until(start * self._timeline.time_base)

    def finish(self, *, cut_sound: bool) -> None:
        """Writes what is left. With `cut_sound`, the sound ends when the last frame does."""
        self._encoder.finish()
        if self._sound is not None:
            self._sound.finish(self._timeline.seconds if cut_sound else math.inf)

    def _add_streams(self, height: int, width: int, *, has_alpha: bool) -> None:
        like = self._like
        keep_alpha = has_alpha and self._path.suffix.lower() in SUFFIXES_WITH_ALPHA
        if has_alpha and not keep_alpha:
            note(f"{self._path} drops the transparency; a folder, .mov or .mkv would keep it")
        self._encoder = Encoder(
            self._output,
            self._path.suffix,
            width=width,
            height=height,
            rate=self._timeline.rate,
            quality=self._quality,
            time_base=self._timeline.time_base,
            tags=SRGB if like is None else ColourTags.like(like.first_frame),
            keep_alpha=keep_alpha,
            full_chroma=like is not None and "444" in like.first_frame.format.name,
        )
        if like is not None:
            stream = self._encoder.stream
            if like.pixel_aspect:
                stream.codec_context.sample_aspect_ratio = like.pixel_aspect
            if rotation := like.first_frame.side_data.get("DISPLAYMATRIX"):
                stream.set_display_matrix(np.frombuffer(rotation, np.int32).tolist())
        if self._sound_source is not None:
            self._sound = Sound(self._sound_source, self._output)
