"""FastBlend's runners. Each writes `save_path/00000.png` and so on.

With no `save_path`, it returns the frames as NumPy arrays, as ComfyUI-fastblend's copies do.
"""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

from torch import Tensor

from .._frames import Frames, Picture
from .._runtime import as_path
from ._arrays import as_arrays
from ._config import Config
from ._schedules import Interpolation, smoothed_frames

SavePath = str | PathLike[str] | None


def _save(frames: Iterator[Tensor], save_path: SavePath) -> list[Any] | None:
    if save_path is None:
        return as_arrays(frames)
    from .._media.frame_folder import writing_folder
    from .._runtime.programs.frames import FrameFolder

    folder = as_path("save_path", save_path)
    # The caller may have read the pictures that have other names than the frames will.
    others = [file for file in folder.glob("*.png") if not file.stem.isdigit()]
    # FastBlend replaces whatever has a frame's name, and its callers have no way to ask for that.
    with writing_folder(FrameFolder(folder, inputs=others, overwrite=True)) as write:
        for frame in frames:
            write(frame)
    return None


class FastModeRunner:
    """Deflickers with work that is shared between windows."""

    def run(
        self,
        frames_guide: Frames,
        frames_style: Frames,
        batch_size: int,
        window_size: int,
        ebsynth_config: Config,
        save_path: SavePath = None,
    ) -> list[Any] | None:
        frames = smoothed_frames(
            frames_guide,
            frames_style,
            mode="fast",
            batch_size=batch_size,
            window_size=window_size,
            config=ebsynth_config,
        )
        return _save(frames, save_path)


class _DirectRunner:
    """FastBlend gives these runners a `desc` for a progress bar, which is ignored."""

    _mode: str

    def run(
        self,
        frames_guide: Frames,
        frames_style: Frames,
        batch_size: int,
        window_size: int,
        ebsynth_config: Config,
        desc: str = "",
        save_path: SavePath = None,
    ) -> list[Any] | None:
        frames = smoothed_frames(
            frames_guide,
            frames_style,
            mode=self._mode,
            batch_size=batch_size,
            window_size=window_size,
            config=ebsynth_config,
        )
        return _save(frames, save_path)


class BalancedModeRunner(_DirectRunner):
    """Deflickers by matching every frame of a window to its target."""

    _mode = "balanced"


class AccurateModeRunner(_DirectRunner):
    """Deflickers as the balanced mode does, with a window's matches drawn towards one style."""

    _mode = "accurate"


class _InterpolationRunner:
    _from_one_key: bool

    def run(
        self,
        frames_guide: Sequence[Picture],
        frames_style: Frames,
        index_style: Sequence[int],
        batch_size: int,
        ebsynth_config: Config,
        save_path: SavePath = None,
    ) -> list[Any] | None:
        job = Interpolation(
            frames_guide, frames_style, index_style, batch_size=batch_size, config=ebsynth_config
        )
        return _save(job.from_one_key() if self._from_one_key else job.between_keys(), save_path)


class InterpolationModeRunner(_InterpolationRunner):
    """Paints each frame from the keyframes on either side of it."""

    _from_one_key = False


class InterpolationModeSingleFrameRunner(_InterpolationRunner):
    """Paints every frame from the first keyframe."""

    _from_one_key = True
