"""Carrying a video's sound over to another."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from .source import note


class Sound:
    """Every track: copied if the output's container can hold it, and otherwise encoded again."""

    def __init__(self, source: Any, output: Any) -> None:
        self._output, self._tracks = output, {}
        tracks = [track for track in source.streams.audio if track.codec_context is not None]
        for track in tracks:
            codec = track.codec_context.codec.canonical_name
            # MP4 admits uncompressed sound, but few players do.
            unplayable = codec.startswith("pcm") and output.format.name == "mp4"
            if codec in output.supported_codecs and not unplayable:
                self._tracks[track.index] = output.add_stream_from_template(track), True
                continue
            encoder = "libopus" if output.format.name == "webm" else "aac"
            note(f"the output cannot hold {codec} sound, so that is encoded again with {encoder}")
            layout = "mono" if track.channels == 1 else "stereo"
            self._tracks[track.index] = output.add_stream(encoder, 48000, layout=layout), False
        self._packets: Iterator[Any] = source.demux(tracks) if tracks else iter(())
        self._next = next(self._packets, None)

    def write_until(self, seconds: Fraction | float) -> None:
        while (packet := self._next) is not None:
            if packet.dts is not None and packet.dts * packet.time_base >= seconds:
                return
            track, copied = self._tracks[packet.stream.index]
            if not copied:
                for frame in packet.decode():
                    self._output.mux(track.encode(frame))
            elif packet.dts is not None:
                packet.stream = track
                self._output.mux(packet)
            self._next = next(self._packets, None)

    def finish(self, seconds: Fraction | float) -> None:
        self.write_until(seconds)
        for track, copied in self._tracks.values():
            if not copied:
                self._output.mux(track.encode(None))
