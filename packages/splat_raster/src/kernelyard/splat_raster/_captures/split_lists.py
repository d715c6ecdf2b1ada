"""The split that a capture gives as lists of its pictures' names."""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from .._runtime import some_of
from .folders import folded, with_slashes
from .shots import Shot

Names = Collection[str]


def _key(name: str) -> str:
    """The same for a picture's name in a list and in its frame, however each spells the path."""
    return folded(str(with_slashes(name))).removeprefix("images/")


def with_lists(
    file: Path, shots: Sequence[Shot], *, train: Names = (), val: Names = (), test: Names = ()
) -> list[Shot]:
    """Sets each shot's `listed`. An empty list is one that `file` does not give.

    The tests are the pictures listed as such, or else for validation, or else not for training.
    """
    if not (train or val or test):
        return list(shots)
    everything = {_key(shot.name) for shot in shots}
    # A list may leave the suffixes out.
    meanings = {key.removesuffix(Path(key).suffix): key for key in sorted(everything)}
    meanings |= {key: key for key in everything}
    if unknown := sorted({name for name in (*train, *val, *test) if _key(name) not in meanings}):
        message = f"its split lists pictures that have no pose: {some_of(unknown)}"
        warnings.warn(f"{file}: {message}", stacklevel=2)
    trained, validated, tested = (
        {meanings[key] for key in map(_key, names) if key in meanings}
        for names in (train, val, test)
    )
    trained = trained or everything - validated - tested
    tested = tested or validated or everything

    def part(key: str) -> Literal["train", "test", "unused"]:
        return "train" if key in trained else "test" if key in tested else "unused"

    return [shot._replace(listed=part(_key(shot.name))) for shot in shots]
