"""The views that a checkpoint of format 1 was trained on.

Such a run knew no masks, alpha or origin, cropped fisheyes, and split some captures otherwise.
"""

from collections.abc import Iterator, Sequence

from .._captures.capture import View
from .._scene import NO_ORIGIN


def _is_plain(view: View) -> bool:
    has_pictures = view.alpha is not None or view.mask is not None
    return not has_pictures and view.origin == NO_ORIGIN and view.camera.model != "fisheye"


def readings_of(views: Sequence[View]) -> Iterator[Sequence[View]]:
    """What format 1 may have made of today's views, the likeliest first."""
    bare = [View(*view) for view in views]
    if all(map(_is_plain, views)):
        yield bare
    if read_again := views[0]._read_as_format_1:
        capture = read_again()
        yield capture.train
        by_name = {view.name: view for view in (*capture.train, *capture.test)}
        yield [by_name[view.name] for view in views if view.name in by_name]  # a program's choice
    yield bare
