"""Writing frames to a folder. Unlike `writing`, this module needs no PyAV."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from torch import Tensor

from .._runtime import FileError, filling
from .._runtime.programs.pictures import save_png
from .threads import WORKERS, working_behind


@contextmanager
def writing_folder(path: Path, stems: Sequence[str] = ()) -> Iterator[Callable[[Tensor], None]]:
    """Yields a function that takes each frame. The PNGs appear only if all goes well.

    They are named by `stems` or, without those, numbered from 00000.
    """
    if path.exists() and not path.is_dir():
        raise FileError(path, "it is not a folder")
    numbers = count()
    with filling(path) as staged, working_behind(WORKERS) as submit:

        def write(frame: Tensor) -> None:
            number = next(numbers)
            stem = stems[number] if stems else f"{number:05d}"
            submit(save_png, staged / f"{stem}.png", frame)

        yield write
