"""Writing frames with the timing, colours, rotation and sound of the clip that they came from."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from torch import Tensor

from .._runtime import staging
from .pictures import Folder, writing_folder
from .sound import Sound
from .source import Clip, MediaError, note
from .threads import CONVERTERS, pool_of, working_behind
from .video import FORMATS, Video, converted, opened

CODECS = {".mp4": "libx264", ".m4v": "libx264", ".mov": "libx264", ".mkv": "libx264"}
CODECS |= {".webm": "libvpx-vp9"}
_KEEP_ALPHA = (".mov", ".mkv")
# FFmpeg's numbers for colour matrices, and swscale's for the ones that it can convert to.
_BT709, _UNSPECIFIED, _BT601, _LIMITED = 1, 2, 6, 1
_MATRICES = {1: 1, 4: 4, 5: 5, 6: 5, 7: 7, 9: 9}
_MAX_TICKS = 10**7  # a second
_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")


class _Encoder:
    """Its stream is made for the first frame. One thread feeds the codec, which has its own."""

    def __init__(
        self, output: Any, path: Path, like: Clip, rate: Fraction | None, sound: Any, quality: int
    ) -> None:
        self._output, self._path, self._quality, self._sound_source = output, path, quality, sound
        self._video = like if isinstance(like, Video) else None
        self._timed = None if rate else self._video
        self._rate = rate or like.rate or Fraction(30)
        self._time_base = 1 / self._rate
        if self._timed:  # one that counts both the source's ticks and whole frames, if it can
            ticks = math.lcm(self._timed.time_base.denominator, self._rate.numerator)
            self._time_base = Fraction(1, ticks) if ticks <= _MAX_TICKS else self._timed.time_base
        self._stream: Any = None
        self._sound: Sound | None = None
        self._conversion: dict[str, Any] = {}
        self._durations: dict[int, int] = {}
        self._count, self._end = 0, 0
        self._last: int | None = None

    def _pixel_format(self, height: int, width: int) -> str:
        """Players like 4:2:0 best, but it needs even sides."""
        fine = self._video and "444" in self._video.first.format.name
        return "yuv444p" if height % 2 or width % 2 or fine else "yuv420p"

    def _open(self, height: int, width: int, channels: int) -> None:
        suffix, video = self._path.suffix.lower(), self._video
        clear = channels == 4 and suffix in _KEEP_ALPHA
        if channels == 4 and not clear:
            note(f"{self._path} drops the transparency; a folder, .mov or .mkv would keep it")
        options = {"crf": str(self._quality)}
        options |= (
            {"row-mt": "1", "cpu-used": "4", "b": "0"}
            if suffix == ".webm"
            else {"preset": "veryfast"}
        )
        stream = self._stream = self._output.add_stream(
            "png" if clear else CODECS[suffix], self._rate, {} if clear else options
        )
        context = stream.codec_context
        context.width, context.height, context.thread_type = width, height, "AUTO"
        context.pix_fmt = "rgba" if clear else self._pixel_format(height, width)
        context.time_base = stream.time_base = self._time_base
        # Pictures are sRGB, which players expect under HD's matrix.
        tags = dict(zip(_TAGS, (_BT709, _LIMITED, _BT709, _BT709), strict=True))
        if video and not video.first.format.is_rgb and not video.first.format.has_palette:
            tags = {name: getattr(video.first, name) for name in _TAGS}
            if tags["colorspace"] not in (*_MATRICES, _UNSPECIFIED):
                tags["colorspace"] = _BT601
        if not clear:
            for name, value in tags.items():
                setattr(context, name, value)
            self._conversion = {
                "format": context.pix_fmt,
                "dst_colorspace": _MATRICES.get(tags["colorspace"], _MATRICES[_BT601]),
                "dst_color_range": tags["color_range"] or _LIMITED,
            }
        if video and video.pixel_aspect:
            context.sample_aspect_ratio = video.pixel_aspect
        if video and (matrix := video.first.side_data.get("DISPLAYMATRIX")):
            stream.set_display_matrix(np.frombuffer(matrix, np.int32).tolist())
        if self._sound_source is not None:
            self._sound = Sound(self._sound_source, self._output)

    def _in_ticks(self, video: Video, time: int) -> int:
        """Matroska rounds times to milliseconds. One that close to a whole frame is that frame."""
        seconds = time * video.time_base
        on_beat = round(seconds * self._rate) / self._rate
        close = abs(seconds - on_beat) < min(video.time_base, Fraction(1, 1000))
        return round((on_beat if close else seconds) / self._time_base)

    def _next_time(self) -> int:
        """The source's own, unless it has none or they do not rise."""
        usual, start, duration = max(1, round(1 / (self._rate * self._time_base))), None, None
        if video := self._timed:
            start, duration = (x and self._in_ticks(video, x) for x in video.times[self._count])
        if start is None or (self._last is not None and start <= self._last):
            start = self._end
        self._durations[start] = duration or usual
        self._count, self._last, self._end = self._count + 1, start, start + self._durations[start]
        return start

    def stored(self, frame: Tensor) -> Any:
        """The pixels as the file holds them: turned back, and in colour."""
        pixels = np.rot90(frame.cpu().numpy(), -self._video.quarter_turns if self._video else 0)
        if pixels.shape[2] < 3:
            pixels = pixels[..., [0, 0, 0, 1][: pixels.shape[2] + 2]]
        if self._stream is None:
            self._open(*pixels.shape)
        return pixels

    def convert(self, pixels: Any) -> Any:
        """Any number of threads may be here at once."""
        picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), FORMATS[pixels.shape[2]])
        return converted(picture, **self._conversion) if self._conversion else picture

    def encode(self, coming: "Future[Any]") -> None:
        picture = coming.result()
        picture.pts, picture.time_base = self._next_time(), self._time_base
        self._mux(picture)
        if self._sound:
            self._sound.write_until(picture.pts * self._time_base)

    def _mux(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._output.mux(packet)

    def finish(self, cut_sound: bool) -> None:
        self._mux(None)
        if self._sound:
            self._sound.finish(self._end * self._time_base if cut_sound else math.inf)


@contextmanager
def _writing_video(
    path: Path, like: Clip, others: Sequence[Clip], rate: Fraction | None, quality: int
) -> Iterator[Callable[[Tensor], None]]:
    clips = [like, *others]
    heard = next((clip for clip in clips if isinstance(clip, Video) and clip.has_sound), None)
    # Pictures have no timing, so a video beside them lends its own.
    timed = next((clip for clip in clips if isinstance(clip, Video)), like)
    with staging(path) as staged:
        unfinished = staged / f"video{path.suffix.lower()}"
        with ExitStack() as files:
            sound = files.enter_context(opened(heard.path)) if heard else None
            output = files.enter_context(opened(unfinished, "w", called=path))
            encoder = _Encoder(output, path, timed, rate, sound, quality)
            with pool_of(CONVERTERS) as pool, working_behind(1) as submit:
                yield lambda x: submit(
                    encoder.encode, pool.submit(encoder.convert, encoder.stored(x))
                )
            encoder.finish(bool(heard and heard.shortened))
        unfinished.replace(path)


@contextmanager
def writing(
    path: Path, like: Clip, others: Sequence[Clip] = (), rate: Fraction | None = None,
    quality: int = 16,
) -> Iterator[Callable[[Tensor], None]]:  # fmt: skip
    """Gives a function that takes each frame. The output appears only if all goes well."""
    if any(path.exists() and path.samefile(clip.path) for clip in (like, *others)):
        raise MediaError(path, "it is an input too; choose another output")
    if path.is_dir() or not path.suffix:
        stems = [file.stem for file in like.files] if isinstance(like, Folder) else []
        writer = writing_folder(path, stems if len(set(stems)) == len(stems) else ())
    elif path.suffix.lower() in CODECS:
        writer = _writing_video(path, like, others, rate, quality)
    else:
        raise MediaError(path, f"expected a folder, or a video ending in {', '.join(CODECS)}")
    with writer as write:
        yield write
