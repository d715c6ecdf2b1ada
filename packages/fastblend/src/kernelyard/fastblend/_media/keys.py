"""Keyframes in files, and the frames that their names point to."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .._channels import levels_with_channels
from .._frames import as_levels
from .._runtime import FileError
from .pictures import Folder
from .source import Clip, note

# Digits that painting programs and file managers add: "_v2", "take3", " copy 2", " (1)", "@2x".
_NO_FRAME_NUMBER = re.compile(
    r"(?<![a-z])(?:v|ver|version|rev|take|copy|layer)[ _.-]?[0-9]{1,3}(?![0-9])"
    r"|\([0-9]+\)|@[0-9]+x|[0-9]{3,}x[0-9]{3,}",
    re.IGNORECASE,
)
_THUMBNAIL_SIDE = 64
_CLEARLY_CLOSER = 0.02  # in the correlation of two pictures' edges


def _digit_groups(file: Path) -> list[str]:
    return re.findall("[0-9]+", _NO_FRAME_NUMBER.sub(" ", file.stem)) or re.findall(
        "[0-9]+", file.stem
    )


def _is_counter(numbers: Sequence[int]) -> bool:
    return len(numbers) > 1 and max(numbers) - min(numbers) == len(numbers) - 1


def _readings(files: Sequence[Path]) -> list[list[int]]:
    """Each way to read a number from every name, the likeliest first.

    A frame's number tells the keys apart, is seldom a running count, and tends to be padded.
    """
    groups = [_digit_groups(file) for file in files]
    from_last = zip(*(each[::-1] for each in groups), strict=False)
    columns = [
        *from_last,
        *zip(*groups, strict=False),
        tuple(max(each[::-1], key=len, default="") for each in groups),
    ]

    def unlikeliness(column: Sequence[str]) -> tuple[int, bool, int]:
        numbers = [int(digits) for digits in column]
        return -len(set(numbers)), _is_counter(numbers), -min(map(len, column))

    ranked = sorted(filter(all, dict.fromkeys(columns)), key=unlikeliness)
    best = [column for column in ranked if unlikeliness(column)[0] == unlikeliness(ranked[0])[0]]
    return [[int(digits) for digits in column] for column in best]


def _are_alike(rival: list[int], numbers: list[int], files: Sequence[Path]) -> bool:
    """Whether another reading is about as likely: it is no counter, and is padded as widely."""

    def padding(reading: list[int]) -> int:
        widths = (
            max(len(digits) for digits in _digit_groups(file) if int(digits) == number)
            for file, number in zip(files, reading, strict=True)
        )
        return min(widths)

    return not _is_counter(rival) and padding(rival) >= padding(numbers)


def _by_names(keys: Folder, guide: Folder) -> list[int] | None:
    """The frames whose names the keys have, or else hold whole, if that is so for every key."""
    by_name = {file.stem.lower(): index for index, file in enumerate(guide.files)}
    if len(by_name) < len(guide):
        return None
    frames = []
    for key in (file.stem.lower() for file in keys.files):
        found = [name for name in by_name if name in key and not name.isdigit()]
        found = [name for name in found if re.search(f"(?<![0-9]){re.escape(name)}(?![0-9])", key)]
        if key not in by_name and len(found) != 1:
            return None
        frames.append(by_name[key if key in by_name else found[0]])
    return frames


def _edges(frame: Tensor) -> Tensor:
    """What a painting shares with its frame, whatever its colours. It has the length 1."""
    grey = levels_with_channels(as_levels(frame), 1).movedim(2, 0)
    small = adaptive_avg_pool2d(grey, _THUMBNAIL_SIDE)[0]
    edges = torch.hypot(small.diff(dim=0)[:, 1:], small.diff(dim=1)[1:]).flatten()
    return torch.nn.functional.normalize(edges - edges.mean(), dim=0)


def _first_number(keys: Folder, numbers: Sequence[int], guide: Clip, count: int) -> int:
    """The number that the keys' names give to a video's first frame: 0, or FFmpeg's 1."""
    lowest = min(numbers)
    if lowest == 0 or (lowest > 1 and max(numbers) != count):
        return 0
    if max(numbers) == count:
        return 1
    key = _edges(keys[numbers.index(lowest)])
    to_first, to_second = (float(key @ _edges(frame)) for frame in islice(guide, 2))
    first = int(to_first > to_second + _CLEARLY_CLOSER * max(0, 1 - to_second))
    note(
        f"{keys.path}: the keys' numbers are taken to count {guide.path} from {first};"
        f" if they count from {1 - first}, add --first-frame {1 - first}"
    )
    return first


def _by_numbers(keys: Folder, guide: Clip, first_frame: int | None) -> list[int]:
    readings = _readings(keys.files)
    if not readings:
        note(
            f"{keys.path}: the names give no frame numbers, so the keys count from the first frame"
        )
        return list(range(len(keys)))
    count = guide.exact_count()
    named = guide.numbers if isinstance(guide, Folder) and first_frame is None else []
    starts = [0, 1] if first_frame is None else [first_frame]
    numberings = [set(named)] if named else [set(range(start, start + count)) for start in starts]
    known = numberings[0]
    fitting = [each for each in readings if any(x.issuperset(each) for x in numberings)]
    if not fitting:
        stray = next(
            file for file, n in zip(keys.files, readings[0], strict=True) if n not in known
        )
        raise FileError(
            stray,
            f"its name matches no frame of {guide.path}, whose {count} frames count from"
            f" {min(known)}; --first-frame or --key-frames can place it",
        )
    numbers = fitting[0]
    if _is_counter(numbers) and min(numbers) <= min(known) + 1 and 2 * len(numbers) < count:
        note(
            f"{keys.path}: the keys' numbers follow one another, as a program's counter does, so"
            " they are bunched at the start; --key-frames places them"
        )
        first_frame = min(numbers) if first_frame is None else first_frame
    elif rivals := [
        each for each in fitting if each != numbers and _are_alike(each, numbers, keys.files)
    ]:
        note(
            f"{keys.files[0]} is taken to be for frame {numbers[0]}, not {rivals[0][0]};"
            " --key-frames places it"
        )
    if named:
        return [named.index(number) for number in numbers]
    if first_frame is None:
        first_frame = _first_number(keys, numbers, guide, count)
    return [number - first_frame for number in numbers]


def frames_under(
    keys: Folder, guide: Clip, *, first_frame: int | None = None, given: Sequence[int] | None = None
) -> list[int]:
    """For each key, the index of the guide's frame that it paints. Only a guess gets a note.

    Args:
        first_frame: the number that the keys' names give to the guide's first frame.
        given: the indices, if the user has listed them.
    """
    if given is not None:
        if len(given) != len(keys):
            raise ValueError(
                f"--key-frames: expected {len(keys)} numbers, one for each key, got {len(given)}"
            )
        frames = [number - (first_frame or 0) for number in given]
        count = guide.exact_count()
        if not 0 <= min(frames) <= max(frames) < count:
            raise ValueError(
                f"--key-frames: {guide.path} has {count} frames, from {first_frame or 0}"
            )
    else:
        by_names = (
            _by_names(keys, guide) if isinstance(guide, Folder) and first_frame is None else None
        )
        frames = by_names or _by_numbers(keys, guide, first_frame)
    first_keys: dict[int, Path] = {}
    for file, frame in zip(keys.files, frames, strict=True):
        if (other := first_keys.setdefault(frame, file)) != file:
            raise FileError(file, f"another key, {other.name}, is for the same frame")
    return frames


def read_keys(path: Path, guide: Clip) -> dict[int, Tensor]:
    """Reads a folder of keys, or one picture, at the guide's size and by their frames' indices."""
    keys = Folder(path, are_keys=True)
    if set(keys.sizes) != {guide.size}:
        note(f"the keys in {path} are resized to the {guide.size} of {guide.path}")
    keys.size = guide.size
    return dict(zip(frames_under(keys, guide), keys, strict=True))
