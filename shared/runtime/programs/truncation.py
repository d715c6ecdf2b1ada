"""Telling a video file that holds less than it states from a whole one, before any decoding.

FFmpeg reads up to a cut, or skips a damaged stretch, and says nothing. The frames and seconds that
a file states are poor evidence: edit lists, dropped frames and writing to a pipe all make them
wrong for a whole file. So its sizes in bytes are checked instead, wherever it states them.
"""

import warnings
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av

from .files import FileError
from .video import Container, open_video, packets_of

_FORMATS_THAT_STATE_SECONDS = ("asf", "flv", "ivf", "mxf")  # FFmpeg only estimates most others'
_SLACK_SECONDS = 0.25  # for last packets whose durations the file does not give
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_MATROSKA_SEGMENT = 0x18538067  # the element that holds everything after the header
_MATROSKA_CLUSTER = 0x1F43B675  # one that holds frames
_RIFF_UNKNOWN_SIZES = (0, 2**32 - 1)


class _Findings(NamedTuple):
    stated_size: int = 0  # in bytes, or 0 if the file states none
    doubt: str | None = None  # why frames may be missing, even if the file is that large


def _broken_at(position: int) -> str:
    return f"its structure breaks off at byte {position:,}"


def _ebml_number(file: BinaryIO) -> tuple[int, int] | None:
    """Reads a number with the mark of its length still in it, and how many bits lie below that.

    The mark is the first set bit. Each zero before it stands for one more byte.
    """
    first = file.read(1)
    if first in (b"", b"\0"):
        return None
    length = 9 - first[0].bit_length()
    rest = file.read(length - 1)
    return (int.from_bytes(first + rest, "big"), 7 * length) if len(rest) == length - 1 else None


def _walk_matroska(file: BinaryIO, file_size: int) -> _Findings:
    """Each element is a type, a size and its content, and starts where the last one ends."""
    segment_end = 0  # a recording states none until it is finished
    while (position := file.tell()) < (limit := segment_end or file_size):
        if not (kind := _ebml_number(file)) or not (marked_size := _ebml_number(file)):
            return _Findings(segment_end, _broken_at(position))
        all_ones = (1 << marked_size[1]) - 1
        size = marked_size[0] & all_ones
        if size == all_ones:  # which means "unknown", so the walk goes on inside the element
            continue
        end = file.tell() + size
        if kind[0] == _MATROSKA_SEGMENT:
            if (segment_end := end) > file_size:
                break
        elif end > limit:
            return _Findings(segment_end, _broken_at(position))
        elif kind[0] != _MATROSKA_CLUSTER:
            file.seek(end)
    return _Findings(segment_end)


def _walk_avi(file: BinaryIO, file_size: int) -> _Findings:
    """Each chunk is four letters, a size and its content. A RIFF holds a gigabyte or so of them."""
    riff_end = 0
    while file.read(4) == b"RIFF":
        size = int.from_bytes(file.read(4), "little")
        if size in _RIFF_UNKNOWN_SIZES or (riff_end := file.tell() + size) > file_size:
            break
        position = file.tell() + 4  # past the name of what it holds
        while position + 8 <= riff_end:
            file.seek(position)
            name, size = file.read(4), int.from_bytes(file.read(4), "little")
            if not name.replace(b" ", b"").isalnum() or position + 8 + size > riff_end:
                return _Findings(riff_end, _broken_at(position))
            position += 12 if name == b"LIST" else 8 + size + size % 2  # a list is entered
        file.seek(riff_end + riff_end % 2)
    return _Findings(riff_end)


def _read_mp4_index(container: Container) -> _Findings:
    streams = *container.streams.video, *container.streams.audio
    indexes = (stream.index_entries for stream in streams)
    last_entries = (index[len(index) - 1] for index in indexes if len(index))
    return _Findings(max((entry.pos + entry.size for entry in last_entries), default=0))


def _look_at_transport_end(file: BinaryIO, file_size: int) -> _Findings:
    """A transport stream states no length, but is made of whole packets, none of them blank."""
    if all(file_size % each for each in _TRANSPORT_PACKET_BYTES):
        return _Findings(doubt="it ends in the middle of a packet")
    file.seek(max(0, file_size - max(_TRANSPORT_PACKET_BYTES)))
    return _Findings(doubt=None if any(file.read()) else "it ends in zeros")


def _count_seconds(container: Container) -> _Findings:
    """Reads every packet, to see whether all the streams end before the stated time."""
    if not container.duration:
        return _Findings()
    held = 0.0
    for packet in packets_of(container, list(container.streams)):
        if (start := packet.dts if packet.pts is None else packet.pts) is not None:
            held = max(held, float((start + (packet.duration or 0)) * packet.time_base))
    stated = container.duration / av.time_base
    rates = (stream.guessed_rate for stream in container.streams.video)
    one_frame = max((1 / float(rate) for rate in rates if rate), default=0)
    if held >= stated - one_frame - _SLACK_SECONDS:
        return _Findings()
    return _Findings(doubt=f"it holds {held:.2f} of the {stated:.2f} seconds that it states")


def _examine(container: Container, file: BinaryIO) -> _Findings:
    name = container.format.name.split(",")[0]
    if name == "mov":  # and MP4
        return _read_mp4_index(container)
    if name == "matroska":  # and WebM
        return _walk_matroska(file, container.size)
    if name == "avi":
        return _walk_avi(file, container.size)
    if name == "mpegts":
        return _look_at_transport_end(file, container.size)
    return _count_seconds(container) if name in _FORMATS_THAT_STATE_SECONDS else _Findings()


def require_whole(path: Path) -> None:
    """Raises a `FileError` for a file that is surely cut off, and warns of one in doubt."""
    with open_video(path) as container, path.open("rb") as file:
        size, (stated_size, doubt) = container.size, _examine(container, file)
    if stated_size > size:
        shortfall = f"it holds {size:,} of the {stated_size:,} bytes that it states"
        raise FileError(path, f"it is cut off: {shortfall}")
    if doubt:
        message = f"{path} is cut off or damaged, so frames may be missing: {doubt}"
        warnings.warn(message, stacklevel=2)
