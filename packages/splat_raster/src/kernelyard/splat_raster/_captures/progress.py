"""One progress bar for the stages of a long job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._runtime import require_libraries

Show = Callable[[str, int, int | None], None]  # takes a stage, its count so far and its total


@contextmanager
def stages(*, shown: bool) -> Iterator[Show]:
    if not shown:
        yield lambda *_: None
        return
    require_libraries("progress", "tqdm", extra="train")
    from tqdm import tqdm

    with tqdm(disable=None, leave=False, unit="") as bar:  # None hides it without a terminal
        current = None

        def show(stage: str, done: int, total: int | None) -> None:
            nonlocal current
            if stage != current:
                current = stage
                bar.set_description(stage, refresh=False)
                bar.reset(total)
            bar.update(done - bar.n)

        yield show
