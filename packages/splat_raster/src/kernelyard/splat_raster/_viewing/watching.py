"""A viewer of a scene that is still being trained. Importing this module imports viser."""

import time
from collections.abc import Callable

from .._scene import Gaussians
from .viewer import Viewer

_SHARE_OF_TIME = 0.05  # that frames may take from training
_LOOK_SECONDS = 1 / 60  # between looks at the visitors' cameras
_NEWS_SECONDS = 0.5  # between frames for a camera that is still


class Watch:
    """Adds a run's progress, and a box that pauses it, to a viewer's page."""

    def __init__(self, viewer: Viewer, *, steps: int, scene: Callable[[], Gaussians]) -> None:
        self._viewer, self._steps, self._scene = viewer, steps, scene
        self._progress = viewer.gui.add_text("Step", "", disabled=True)
        self._pause = viewer.gui.add_checkbox("Pause", False)
        self._next_look = self._next_news = 0.0

    def after_step(self, steps_done: int) -> None:
        """Draws what is due, and does not return while the run is paused."""
        start = time.monotonic()
        if start < self._next_look and not self._pause.value:
            return
        scene = self._scene()
        if start >= self._next_news or self._pause.value:
            progress = f"{steps_done:,} of {self._steps:,}"
            self._progress.value = progress  # type: ignore[misc]  # mypy misses viser's setter
            self._viewer.forget_frames()
            self._next_news = start + _NEWS_SECONDS
        self._viewer.draw(scene)
        self._next_look = start + max(_LOOK_SECONDS, (time.monotonic() - start) / _SHARE_OF_TIME)
        while self._pause.value:
            self._viewer.wait()
            self._viewer.draw(scene)
