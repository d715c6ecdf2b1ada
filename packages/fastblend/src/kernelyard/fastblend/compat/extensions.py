"""In place of `diffsynth.extensions.FastBlend`."""

from typing import Any

from .._frames import Frames
from ._config import Config
from ._schedules import RUNNER_NAMES, smoothed_images

__all__ = ["FastBlendSmoother"]


class FastBlendSmoother:
    """The fast mode, from frames to a list of PIL images."""

    def __init__(self) -> None:
        self.batch_size = 8
        self.window_size = 64
        self.ebsynth_config: Config = {
            "minimum_patch_size": 5,
            "threads_per_block": 8,
            "num_iter": 5,
            "gpu_id": 0,
            "guide_weight": 10.0,
            "initialize": "identity",
            "tracking_window_size": 0,
        }

    @staticmethod
    def from_model_manager(model_manager: object) -> "FastBlendSmoother":
        return FastBlendSmoother()

    def run(
        self,
        frames_guide: Frames,
        frames_style: Frames,
        batch_size: int,
        window_size: int,
        ebsynth_config: Config,
    ) -> list[Any]:
        return smoothed_images(
            frames_guide,
            frames_style,
            mode="fast",
            batch_size=batch_size,
            window_size=window_size,
            config=ebsynth_config,
            names=RUNNER_NAMES,
        )

    def __call__(
        self, rendered_frames: Frames, original_frames: Frames | None = None, **kwargs: object
    ) -> list[Any]:
        return smoothed_images(
            original_frames,
            rendered_frames,
            mode="fast",
            batch_size=self.batch_size,
            window_size=self.window_size,
            config=self.ebsynth_config,
        )
