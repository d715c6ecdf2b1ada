"""The numbers in the names of a sequence of pictures."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from .source import note

_GAPS_SHOWN = 3  # in a note


def frame_numbers(files: Sequence[Path]) -> list[int]:
    """The first group of digits that differs among the names, if it rises throughout; or none."""
    groups = [re.findall("[0-9]+", file.stem) for file in files]
    if len(files) == 1:
        return [int(digits) for digits in groups[0][-1:]]
    for group_of_each in zip(*groups, strict=False):
        numbers = [int(digits) for digits in group_of_each]
        if len(set(numbers)) > 1:
            return numbers if all(a < b for a, b in pairwise(numbers)) else []
    return []


def counting_step(numbers: Sequence[int]) -> int | None:
    """The step that a sequence counts in, or None if it is named by times or the like."""
    steps = [after - before for before, after in pairwise(numbers)]
    step = min(steps, default=1)
    is_steady = all(each % step == 0 for each in steps) and 2 * steps.count(step) >= len(steps)
    return step if numbers and (step == 1 or is_steady) else None


def slots(numbers: Sequence[int], count: int) -> Sequence[int]:
    """Each picture's place in its sequence, in which a missing picture has a place too."""
    step = counting_step(numbers)
    return range(count) if step is None else [(number - numbers[0]) // step for number in numbers]


def note_gaps(folder: Path, files: Sequence[Path], numbers: Sequence[int]) -> None:
    places = slots(numbers, len(files))
    gaps = [at for at, (before, after) in enumerate(pairwise(places)) if after > before + 1]
    if not gaps:
        return
    missing = places[-1] + 1 - len(files)
    shown = [f"between {files[at].name} and {files[at + 1].name}" for at in gaps[:_GAPS_SHOWN]]
    if len(gaps) > _GAPS_SHOWN:
        shown.append(f"and in {len(gaps) - _GAPS_SHOWN} more places")
    amount = "1 frame is" if missing == 1 else f"{missing} frames are"
    note(f"{folder}: {amount} missing: {', '.join(shown)}")
