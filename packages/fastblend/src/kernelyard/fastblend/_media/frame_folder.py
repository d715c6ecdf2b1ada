"""Writing frames to a folder. Unlike `writing`, this module needs no PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from torch import Tensor

from .._runtime.programs.frames import FrameFolder
from .threads import WORKERS, working_behind


@contextmanager
def writing_folder(folder: FrameFolder) -> Iterator[Callable[[Tensor], None]]:
    """Yields a function that takes each frame, and has a thread save it."""
    numbers = count()
    with folder.writing() as save, working_behind(WORKERS) as submit:
        yield lambda frame: submit(save, next(numbers), frame)
