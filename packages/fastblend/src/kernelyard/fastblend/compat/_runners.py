"""FastBlend's runners. Each writes `save_path/00000.png` and so on."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

from torch import Tensor

from .._frames import Frames, Picture
from ._schedules import Config, Keyed, smoothed

Folder = str | PathLike[str] | None


def _save(frames: Iterator[Tensor], save_path: Folder) -> None:
    if save_path is None:
        raise ValueError("save_path: expected a folder, or the frames would be thrown away")
    from .._media.pictures import writing_folder

    with writing_folder(Path(save_path)) as write:
        for frame in frames:
            write(frame)


class FastModeRunner:
    def run(
        self, frames_guide: Frames, frames_style: Frames, batch_size: int, window_size: int,
        ebsynth_config: Config, save_path: Folder = None,
    ) -> None:  # fmt: skip
        options = batch_size, window_size, ebsynth_config
        _save(smoothed("fast", frames_guide, frames_style, *options), save_path)


class _DirectRunner:
    _mode: str

    def run(
        self, frames_guide: Frames, frames_style: Frames, batch_size: int, window_size: int,
        ebsynth_config: Config, desc: str = "", save_path: Folder = None,
    ) -> None:  # fmt: skip
        options = batch_size, window_size, ebsynth_config
        _save(smoothed(self._mode, frames_guide, frames_style, *options), save_path)


class BalancedModeRunner(_DirectRunner):
    _mode = "balanced"


class AccurateModeRunner(_DirectRunner):
    _mode = "accurate"


class _KeyedRunner:
    _single = False

    def run(
        self, frames_guide: Sequence[Picture], frames_style: Frames, index_style: Sequence[int],
        batch_size: int, ebsynth_config: Config, save_path: Folder = None,
    ) -> None:  # fmt: skip
        keyed = Keyed(frames_guide, frames_style, index_style, batch_size, ebsynth_config)
        _save(keyed.from_one_key() if self._single else keyed.between_keys(), save_path)


class InterpolationModeRunner(_KeyedRunner):
    pass


class InterpolationModeSingleFrameRunner(_KeyedRunner):
    _single = True
