"""The program reads a `Job`, and prints `Progress` and then a `Verdict`: a line of JSON each."""

import json
from collections.abc import Sequence
from typing import NamedTuple

GOOD_SHARE = 0.9  # of the photographs posed, and of the pairs that agree with their poses
_MARK = "kernelyard "  # tells our lines from those that a library prints


class Job(NamedTuple):
    folder: str
    names: list[str]
    """Of the photographs in that folder, in the order that they were probably shot in."""
    same_size: bool
    min_model_size: int
    threads: int
    model: str
    """The folder to write the best model to, if there is one. Its parent is scratch."""


class Progress(NamedTuple):
    stage: str
    done: int
    total: int


class Verdict(NamedTuple):
    """How good a model is."""

    posed: int = 0
    agreement: float = 0
    """The share of the matched pairs of posed photographs whose matches fit their poses."""
    tear: Sequence[str] = ()
    """The names of two photographs whose poses do not fit, though their matches are among the
    strongest that hold the capture together. Repeated patterns can misplace a whole stretch so."""
    lacks_parallax: bool = False
    """Whether the photographs overlap, but as if they were taken from one place."""


def tell(message: Progress | Verdict) -> None:
    print(f"\n{_MARK}{json.dumps([type(message).__name__, *message])}", flush=True)


def heard(line: str) -> Progress | Verdict | None:
    if not line.startswith(_MARK):
        return None
    kind, *fields = json.loads(line.removeprefix(_MARK))
    return Progress(*fields) if kind == Progress.__name__ else Verdict(*fields)
