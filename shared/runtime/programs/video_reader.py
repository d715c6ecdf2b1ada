"""Reading a video's frames. Importing this module imports PyAV (17 or later) and NumPy.

    video = VideoReader(path)
    for frame in video.decode():  # PyAV's, which has its time
        pixels = video.pixels_of(frame)  # upright, [H, W, C] uint8

Decoding and converting are apart, so that a caller can skip frames cheaply, or share the
conversions among threads.
"""

import warnings
from collections.abc import Generator, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from .colour_tags import UNSPECIFIED, ColourTags, matrix_for
from .fields import field_order_of
from .files import FileError
from .levels import Samples, rescaled
from .orientation import Orientation
from .planes import rgb_of_yuv, stacked_planes
from .truncation import require_whole
from .video import Container, open_video, packets_of, reformat

MAX_PIXELS = 2**26  # in a frame: twice 8K

_PIXEL_FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}  # by the number of channels
_DEEP_PIXEL_FORMATS = {1: "gray16le", 3: "rgb48le", 4: "rgba64le"}
# WebM keeps alpha beside the colours, where FFmpeg's own decoders do not look.
_DECODERS_OF_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


def _as_fraction(ratio: Any) -> Fraction:
    """PyAV's ratios are not always Python's own fractions."""
    return Fraction(ratio.numerator, ratio.denominator)


def _channels_to_read(stored: Any) -> int:
    """A pixel format of one plane is read as grey, and any other in colour."""
    if len(stored.components) == 1 and not stored.has_palette:
        return 1
    return 4 if any(part.is_alpha for part in stored.components) else 3


def _decoder_of(stream: Any) -> Any:
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    name = _DECODERS_OF_ALPHA.get(stream.codec_context.codec.canonical_name)
    if name and tags.get("alpha_mode") == "1":
        decoder: Any = av.CodecContext.create(name, "r")
        for tag in ColourTags._fields:
            setattr(decoder, tag, getattr(stream.codec_context, tag))
        return decoder
    return stream.codec_context


def _timecode_in(container: Container) -> str | None:
    for holder in (*container.streams, container):
        for name, value in holder.metadata.items():
            if name.lower() == "timecode":
                return str(value)
    return None


class VideoReader:
    """A file's first video stream, which can be decoded any number of times.

    Args:
        max_pixels: the most in a frame.
        threads: for the decoder. By default FFmpeg chooses.

    Attributes:
        width, height, channels: of what `pixels_of` returns. There are 1, 3 or 4 channels.
        first_frame: as it was decoded. Its format and tags stand for the whole video's.
        bits: in a channel, as stored.
        codec: FFmpeg's name for it.
        prores_tag: the four letters that name its profile, if it is ProRes.
        field_order: "tff" or "bff" if it is interlaced, and else None.
        timecode: the first frame's, such as "01:00:00:00", if it has one.
        rate: frames a second, if the file has one. A variable rate is given by its usual value.
        time_base: the seconds in a tick, the unit of a decoded frame's `pts` and `duration`.
        stated_count: of frames, if the file has one. An edit list may hide some of them.

    Raises:
        FileError: the file is no video, is too large, or is cut off. Damage among the frames is
            found only by `decode`.
    """

    def __init__(self, path: Path, *, max_pixels: int = MAX_PIXELS, threads: int = 0) -> None:
        self.path = path
        self._max_pixels = max_pixels
        self._threads = threads
        require_whole(path)
        with open_video(path) as container:
            stream = self._stream_of(container)
            first = next(self._decode(container), None)
            if first is None:
                raise FileError(path, "it holds no frames")
            rate = stream.guessed_rate or stream.average_rate
            self.rate = _as_fraction(rate) if rate else None
            self.time_base = _as_fraction(stream.time_base)
            self.stated_count: int | None = stream.frames or None
            self.pixel_aspect = stream.sample_aspect_ratio
            self.has_sound = bool(container.streams.audio)
            context = stream.codec_context
            self.codec: str = context.codec.canonical_name
            self.prores_tag: str | None = context.codec_tag if self.codec == "prores" else None
            self.timecode = _timecode_in(container)
        self.first_frame = first
        self.orientation = Orientation.of_frame(first)
        self.field_order = field_order_of(first)
        self.width, self.height = self.orientation.upright_size((first.width, first.height))
        self.channels = _channels_to_read(first.format)
        self.bits = max(part.bits for part in first.format.components)

    def decode(self) -> Generator[av.VideoFrame, None, None]:
        """Yields the frames as they are stored. It warns once if the decoder had to patch any."""
        has_warned = False
        with open_video(self.path) as container:
            for number, frame in enumerate(self._decode(container)):
                if frame.is_corrupt and not has_warned:
                    warnings.warn(f"{self.path} is damaged at its frame {number}", stacklevel=1)
                    has_warned = True
                yield frame

    def starts(self) -> list[int] | None:
        """The tick at which each frame is shown, if the file says. It decodes nothing."""
        with open_video(self.path) as container:
            packets = packets_of(container, [self._stream_of(container)])
            ticks = [each.pts for each in packets if each.size and not each.is_discard]
        if None in ticks:
            return None
        # A stream that was cut may open with frames that cannot be decoded.
        return sorted(tick for tick in ticks if tick >= (self.first_frame.pts or 0)) or None

    def pixels_of(self, frame: av.VideoFrame, *, deep: bool = False) -> Samples:
        """Makes a decoded frame upright [H, W, C]. Any number of threads may call it at once.

        It is uint8 or, with `deep` and more than 8 `bits`, uint16.
        """
        width, height = self.first_frame.width, self.first_frame.height
        is_yuv = self.channels > 1 and not (frame.format.is_rgb or frame.format.has_palette)
        matrix = matrix_for(frame.colorspace, width=width, height=height)
        if is_yuv and frame.colorspace == UNSPECIFIED:
            frame.colorspace = matrix
        converted = partial(
            reformat, frame, width=width, height=height, src_color_range=frame.color_range
        )
        stored: Samples
        if not (deep and self.bits > 8):
            stored = converted(format=_PIXEL_FORMATS[self.channels]).to_ndarray()
        elif is_yuv:
            name = f"{'yuva' if self.channels == 4 else 'yuv'}444p{self.bits}le"
            stored = rgb_of_yuv(converted(format=name, dst_color_range=frame.color_range), matrix)
        elif frame.format.name.startswith("gbr") and "pf" not in frame.format.name:
            stored = rescaled(stacked_planes(converted()), 2**self.bits - 1, np.uint16)
        else:
            stored = converted(format=_DEEP_PIXEL_FORMATS[self.channels]).to_ndarray()
        stored = np.atleast_3d(stored)
        # Pixels that needed no conversion are still the decoder's, and flipped ones are a view
        # with negative strides, which torch does not take.
        if not is_yuv or self.orientation != Orientation():
            return self.orientation.as_upright(stored).copy()
        return stored

    def _stream_of(self, container: Container) -> Any:
        cover_art = av.stream.Disposition.attached_pic
        moving = (each for each in container.streams.video if not each.disposition & cover_art)
        stream = next(moving, None)
        if stream is None or stream.codec_context is None:
            raise FileError(self.path, "it holds no video that can be decoded")
        return stream

    def _decode(self, container: Container) -> Iterator[av.VideoFrame]:
        stream = self._stream_of(container)
        width, height = stream.codec_context.width, stream.codec_context.height
        if width * height > self._max_pixels:
            limit = f"the limit of {self._max_pixels} pixels"
            raise FileError(self.path, f"it is {width}x{height}, more than {limit}")
        decoder = _decoder_of(stream)
        decoder.options = {"max_pixels": str(self._max_pixels)}  # a later frame may be larger
        decoder.thread_type = "AUTO"
        decoder.thread_count = self._threads
        previous_was_damaged = False
        for packet in packets_of(container, [stream]):
            if packet.size == 0 and previous_was_damaged:  # an empty packet marks the end
                raise FileError(self.path, "it is cut off")
            previous_was_damaged = packet.is_corrupt
            yield from decoder.decode(packet)
