"""LAS's classes, and the user's rules for merging and ignoring them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from .._runtime import as_int, require_iterable

CODES = 256  # the classes that a LAS file can name
NEVER_CLASSIFIED, UNCLASSIFIED = 0, 1
NOISE = (7, 18)
IGNORED = -1
NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    9: "water",
    10: "rail",
    11: "road surface",
    12: "overlap",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
}


def name_of(code: int) -> str:
    return f"{code} {NAMES.get(code, '')}".rstrip()


def is_labelled(class_counts: np.ndarray) -> bool:
    """Scanners leave every point in class 0 or 1, so those two alone are no labelling."""
    return bool(class_counts[UNCLASSIFIED + 1 :].any())


class Rules(NamedTuple):
    """`merge` gives the class that a class counts as. `ignore` holds before and after merging."""

    merge: dict[int, int]
    ignore: tuple[int, ...]

    @classmethod
    def checked(cls, merge: Mapping[int, int] | None, ignore: Iterable[int]) -> "Rules":
        if merge is not None and not isinstance(merge, Mapping):
            raise TypeError(f"merge: expected a mapping of classes, got {type(merge).__name__}")
        require_iterable("ignore", ignore, "class numbers")
        merged = {
            as_int("merge", source, 0, CODES - 1): as_int("merge", target, 0, CODES - 1)
            for source, target in (merge or {}).items()
        }
        for source, target in merged.items():
            if {source, target} & {NEVER_CLASSIFIED, *NOISE}:
                raise ValueError("merge: classes 0, 7 and 18 are never learnt or scored")
            if merged.get(target, target) != target:
                raise ValueError(
                    f"merge: {source} goes into {target}, which itself goes into {merged[target]}"
                )
        ignored = {as_int("ignore", code, 0, CODES - 1) for code in ignore}
        return cls(merged, tuple(sorted(ignored)))

    def merged(self) -> np.ndarray:
        """[CODES] the class that each counts as."""
        return np.array([self.merge.get(code, code) for code in range(CODES)])

    def table(self) -> np.ndarray:
        """[CODES] the class that each counts as, or IGNORED."""
        ignored, merged = [NEVER_CLASSIFIED, *self.ignore], self.merged()
        is_ignored = np.isin(np.arange(CODES), ignored) | np.isin(merged, ignored)
        return np.where(is_ignored, IGNORED, merged)
