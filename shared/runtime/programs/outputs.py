"""What a command checks of its outputs before it starts to work."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from .files import FileError, preparing


def _identity(path: Path) -> object:
    """The same for every name of one file: through links, "..", or a disk that ignores case."""
    try:
        status = path.stat()
    except (OSError, ValueError):  # it is not there yet, or no file can have this name
        return os.path.realpath(str(path).replace("\0", ""))
    return status.st_dev, status.st_ino


def require_apart(*, inputs: Collection[Path], outputs: Iterable[Path]) -> None:
    """Raises FileError, naming both, if an output is one of the inputs.

    An input may be missing, such as a picture that a capture lists. An output in its place would
    be read as that input the next time.
    """
    inputs_by_identity = {_identity(path): path for path in inputs}
    for output in outputs:
        if source := inputs_by_identity.get(_identity(output)):
            which = "the" if len(inputs) == 1 else "an"
            raise FileError(output, f"it is {which} input too, as {source}; choose another output")


def require_writable(path: Path, endings: Sequence[str] = ()) -> None:
    """Raises for an output file that could not be written, so that no long job is wasted."""
    if endings and path.suffix.lower() not in endings:
        raise FileError(path, f"expected a name that ends in {', '.join(endings)}")
    if path.is_dir():
        raise FileError(path, "it is a folder")
    with preparing(path) as folder:  # as writing will
        (folder / path.name).touch()
