"""Encoding frames with the timing, rotation, timecode and sound of their sources."""

import math
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from torch import Tensor

from .._channels import channel_count, has_alpha, with_channels
from .._runtime.programs.levels import Samples
from .._runtime.programs.video import Container
from .._runtime.programs.video_codecs import Encoding
from .._runtime.programs.video_writer import Encoder
from .delivery import video_tags
from .sound import Sound
from .source import Clip
from .timing import Timeline, timecode_after


class ClipEncoder:
    """Writes an output's streams. After `start`, each frame goes through `convert` and `encode`.

    Args:
        path: the output's, for its suffix.
        painted: the clip whose colours the frames have.
        model: the video that lends its rotation, the shape of its pixels, and its timecode.
    """

    _encoder: Encoder  # made for the first frame, which gives the size and the channels

    def __init__(
        self,
        output: Container,
        path: Path,
        timeline: Timeline,
        *,
        painted: Clip,
        model: Clip | None,
    ) -> None:
        self._output = output
        self._path = path
        self._timeline = timeline
        self._painted = painted
        self._model = model
        self._reader = None if model is None else model.reader
        self._sound: Sound | None = None

    def start(self, frame: Tensor, encoding: Encoding, *, quality: int) -> None:
        """Adds the stream for frames like this one."""
        height, width, _ = self._as_stored(frame).shape
        reader = self._reader
        self._encoder = Encoder(
            self._output,
            self._path.suffix,
            width=width,
            height=height,
            rate=self._timeline.rate,
            quality=quality,
            time_base=self._timeline.time_base,
            tags=video_tags(self._painted, reader, width=width, height=height),
            encoding=encoding,
        )
        if reader is None or self._model is None:
            return
        stream = self._encoder.stream
        if reader.pixel_aspect:
            stream.codec_context.sample_aspect_ratio = reader.pixel_aspect
        if rotation := reader.first_frame.side_data.get("DISPLAYMATRIX"):
            stream.set_display_matrix(np.frombuffer(rotation, np.int32).tolist())
        # A timecode counts frames, so at another rate it would name other moments.
        if reader.timecode and reader.rate == self._timeline.rate:
            timecode = timecode_after(reader.timecode, self._model.first_index, self._timeline.rate)
            stream.metadata.update({"timecode": timecode} if timecode else {})

    def add_sound(self, source: Container, start: Fraction) -> None:
        """Takes the sound from this second of `source` on."""
        self._sound = Sound(source, self._output, start)

    def convert(self, frame: Tensor) -> av.VideoFrame:
        """Converts the colours. Any number of threads may call it at once."""
        return self._encoder.convert(self._as_stored(frame))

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

    def _as_stored(self, frame: Tensor) -> Samples:
        """The frame as the file holds it: in colour, and turned as the model's were."""
        channels = channel_count(has_colour=True, has_alpha=has_alpha(frame.shape[2]))
        pixels = with_channels(frame.cpu(), channels).numpy()
        return pixels if self._reader is None else self._reader.orientation.as_stored(pixels)
