"""Which frame of a guide or a mask belongs to each frame of the clip that leads a job.

Clips of as many frames, with none missing, meet frame by frame: tools that restyle a video often
change its rate or its numbers, and nothing else. Other clips meet by time or by number.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

from torch import Tensor

from .._runtime import FileError
from .numbering import counting_step, slots
from .pictures import Folder
from .source import Clip, note
from .timing import times_between

_ABOUT_AS_LONG = Fraction(1, 10)  # the share by which two lengths may differ, and still agree


class Picked(Clip):
    """Some of a clip's frames, in their order. One may come several times."""

    def __init__(
        self, clip: Clip, indices: Sequence[int], seconds: Sequence[Fraction] = ()
    ) -> None:
        self.path, self.files, self.size, self.channels = (
            clip.path,
            clip.files,
            clip.size,
            clip.channels,
        )
        self.storage, self.reader = clip.storage, clip.reader
        self.count, self.first_index = len(indices), indices[0]
        self._clip, self._indices = clip, indices
        if clip.rate is None:
            return
        steps = [after - before for before, after in pairwise(indices)]
        step = max(1, median_low(steps or [1]))
        self.rate, self.time_base = clip.rate / step, clip.time_base
        self.start = clip.start + seconds[indices[0]]
        end = min(indices[-1] + step, len(seconds) - 1)
        self.shortened = end < len(seconds) - 1
        ticks = [round(seconds[index] / clip.time_base) for index in (*indices, end)]
        self.times = times_between(ticks)

    def exact_count(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Tensor]:
        frames, at, frame = iter(self._clip), -1, None
        for index in self._indices:
            while at < index:
                frame, at = next(frames, None), at + 1
            if frame is None:  # the file holds fewer frames than it listed
                return
            yield frame


def _agree(first: Fraction | int, second: Fraction | int) -> bool:
    return min(first, second) >= (1 - _ABOUT_AS_LONG) * max(first, second)


def _shown_at(moments: Sequence[Fraction | int], bounds: Sequence[Fraction | int]) -> list[int]:
    """The index of the frame at each moment, up to the last of `bounds`, where the frames end."""
    return [max(0, bisect_right(bounds, moment) - 1) for moment in moments if moment < bounds[-1]]


def _by_time(
    lead: Clip, lead_seconds: list[Fraction], other: Clip, seconds: list[Fraction]
) -> list[int] | None:
    count, other_count = len(lead_seconds) - 1, len(seconds) - 1
    rates = count / lead_seconds[-1], other_count / seconds[-1]
    if count == other_count:
        return None
    is_same_rate = _agree(*rates) or lead.rate == other.rate
    if not is_same_rate and not _agree(lead_seconds[-1], seconds[-1]):
        by_position = _agree(count, other_count)
        note(
            f"{lead.path} has {count} frames at {float(rates[0]):.4g} fps, and {other.path} has"
            f" {other_count} at {float(rates[1]):.4g}; they are paired"
            f" {'frame by frame' if by_position else 'by time, from their starts'}"
        )
        if by_position:
            return None
    slack = 1 / (2 * max(*rates, other.rate or rates[1]))  # for times that were rounded
    return _shown_at([start + slack for start in lead_seconds[:-1]], seconds)


def _numbers_of(folder: Folder) -> Sequence[int]:
    return folder.numbers if counting_step(folder.numbers) else range(len(folder))


def _is_whole(folder: Folder) -> bool:
    return slots(folder.numbers, len(folder))[-1] == len(folder) - 1


def _folder_to_folder(lead: Folder, other: Folder) -> list[int] | None:
    if len(lead) == len(other) and _is_whole(lead) and _is_whole(other):
        return None
    by_name = {file.stem: index for index, file in enumerate(other.files)}
    if all(file.stem in by_name for file in lead.files):
        return sorted(by_name[file.stem] for file in lead.files)
    numbers, others = _numbers_of(lead), _numbers_of(other)
    is_shifted = numbers[-1] - numbers[0] == others[-1] - others[0]
    shift = others[0] - numbers[0]
    if not is_shifted and others[0] <= numbers[0] <= others[-1]:
        shift = 0
    elif not is_shifted:
        note(f"{lead.files[0]} is taken to belong to {other.files[0]}, though their numbers differ")
    end = others[-1] + (counting_step(others) or 1)
    return _shown_at([number + shift for number in numbers], [*others, end])


def _folder_to_video(lead: Folder, other: Clip, count: int) -> list[int] | None:
    """A video's frames count from 0, but FFmpeg's pictures of them count from 1."""
    if len(lead) == count:
        return None
    numbers = _numbers_of(lead)
    first = numbers[0]
    spans_it = numbers[-1] - first + (counting_step(numbers) or 1) >= count
    shift = 0 if first > 1 and numbers[-1] < count and not spans_it else first
    if first > 0 and not spans_it:
        note(
            f"{lead.files[0]} is taken to belong to frame {first - shift} of {other.path},"
            " counted from 0"
        )
    return [number - shift for number in numbers if number - shift < count]


def beside(lead: Clip, other: Clip, *, rate: Fraction | None = None) -> Clip:
    """Returns `other` with a frame for each of `lead`'s, for as long as it lasts.

    Args:
        rate: that the user gave, at which a folder of pictures may be as long as a video.
    """
    if other.files == lead.files:
        return other
    seconds = [] if other.rate is None else other.seconds()
    indices = None
    if lead.rate is not None and seconds:
        indices = _by_time(lead, lead.seconds(), other, seconds)
    elif isinstance(lead, Folder) and isinstance(other, Folder):
        indices = _folder_to_folder(lead, other)
    elif isinstance(lead, Folder):
        count = len(seconds) - 1 if seconds else other.count or 0
        places = slots(lead.numbers, len(lead))
        if rate and seconds and _agree((places[-1] + 1) / rate, seconds[-1]):
            moments = [place / rate for place in (*places, places[-1] + 1)]
            indices = _by_time(lead, moments, other, seconds)
        else:
            indices = _folder_to_video(lead, other, count)
    elif isinstance(other, Folder):
        count = lead.exact_count()
        if count != len(other):
            numbers = [number - _numbers_of(other)[0] for number in _numbers_of(other)]
            indices = _shown_at(
                range(count), [*numbers, numbers[-1] + (counting_step(numbers) or 1)]
            )
    if indices is None:
        return other
    if not indices:
        raise FileError(other.path, f"none of its frames belongs to one of {lead.path}")
    picked = Picked(other, indices, seconds)
    if lead.rate is not None and seconds:
        picked.rate = lead.rate
    return picked
