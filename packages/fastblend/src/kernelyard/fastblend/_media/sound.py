"""Carrying a video's sound over to another."""

from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from .._runtime.programs.video import Container, blaming, packets_of
from .source import note

_SAMPLE_RATE = 48_000  # of sound that is encoded again
_LEAD_IN = Fraction(1, 40)  # seconds before the start, which a decoder needs to settle


class _Track(NamedTuple):
    stream: Any  # in the output
    is_copy: bool  # whether it takes the source's packets as they are


def _add_track(output: Container, source_stream: Any) -> _Track:
    codec = source_stream.codec_context.codec.canonical_name
    # MP4 admits uncompressed sound, but few players do.
    unplayable = codec.startswith("pcm") and output.format.name == "mp4"
    if codec in output.supported_codecs and not unplayable:
        return _Track(output.add_stream_from_template(source_stream), is_copy=True)
    encoder = "libopus" if output.format.name == "webm" else "aac"
    note(f"the output cannot hold {codec} sound, so that is encoded again with {encoder}")
    layout = "mono" if source_stream.channels == 1 else "stereo"
    return _Track(output.add_stream(encoder, _SAMPLE_RATE, layout=layout), is_copy=False)


class Sound:
    """Every track: copied if the output's container can hold it, and otherwise encoded again.

    Args:
        start: the second of the source that is the output's 0.
    """

    def __init__(self, source: Container, output: Container, start: Fraction) -> None:
        self._start = start
        self._output = output
        self._source_path = Path(source.name)
        streams = [stream for stream in source.streams.audio if stream.codec_context is not None]
        self._tracks = {stream.index: _add_track(output, stream) for stream in streams}
        self._packets = packets_of(source, streams)
        self._read_packet()

    def _read_packet(self) -> None:
        with blaming(self._source_path):  # or the output, which is open too, would get the blame
            self._next_packet = next(filter(self._moved_into_output, self._packets), None)

    def _moved_into_output(self, packet: Any) -> bool:
        """Gives a packet the output's times, and returns whether it is needed there."""
        if packet.dts is None or not self._start:
            return True
        ticks = round(self._start / packet.time_base)
        packet.dts -= ticks
        packet.pts = None if packet.pts is None else packet.pts - ticks
        lead_in = 0 if packet.stream.codec_context.name.startswith("pcm") else _LEAD_IN
        return bool(packet.dts + (packet.duration or 0) > -lead_in / packet.time_base)

    def write_until(self, seconds: Fraction | float) -> None:
        """Writes the sound that starts before this time, so that it lies beside its pictures."""
        while (packet := self._next_packet) is not None:
            if packet.dts is not None and packet.dts * packet.time_base >= seconds:
                return
            track = self._tracks[packet.stream.index]
            if not track.is_copy:
                with blaming(self._source_path):
                    decoded = packet.decode()
                for samples in decoded:
                    self._output.mux(track.stream.encode(samples))
            elif packet.dts is not None:  # the packet that marks the end has no time
                packet.stream = track.stream
                self._output.mux(packet)
            self._read_packet()

    def finish(self, seconds: Fraction | float) -> None:
        """Writes the rest up to this time, and what the encoders still hold."""
        self.write_until(seconds)
        for track in self._tracks.values():
            if not track.is_copy:
                self._output.mux(track.stream.encode(None))
