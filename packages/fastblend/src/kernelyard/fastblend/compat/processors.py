"""In place of `diffsynth.processors.FastBlend`."""

from typing import Any

from .._frames import Frames
from .._runtime import require_choice
from .._video.deflicker import MODES
from ._schedules import smoothed_images

__all__ = ["FastBlendSmoother"]


class FastBlendSmoother:
    """Any mode, from frames to a list of PIL images."""

    def __init__(
        self,
        inference_mode: str = "fast",
        batch_size: int = 8,
        window_size: int = 60,
        minimum_patch_size: int = 5,
        threads_per_block: int = 8,
        num_iter: int = 5,
        gpu_id: int = 0,
        guide_weight: float = 10.0,
        initialize: str = "identity",
        tracking_window_size: int = 0,
    ) -> None:
        self.inference_mode = inference_mode
        self.batch_size = batch_size
        self.window_size = window_size
        self.ebsynth_config = {
            "minimum_patch_size": minimum_patch_size,
            "threads_per_block": threads_per_block,
            "num_iter": num_iter,
            "gpu_id": gpu_id,
            "guide_weight": guide_weight,
            "initialize": initialize,
            "tracking_window_size": tracking_window_size,
        }

    @staticmethod
    def from_model_manager(model_manager: object, **kwargs: Any) -> "FastBlendSmoother":
        return FastBlendSmoother(**kwargs)

    def __call__(
        self, rendered_frames: Frames, original_frames: Frames | None = None, **kwargs: object
    ) -> list[Any]:
        require_choice("inference_mode", self.inference_mode, *MODES)
        return smoothed_images(
            original_frames,
            rendered_frames,
            mode=self.inference_mode,
            batch_size=self.batch_size,
            window_size=self.window_size,
            config=self.ebsynth_config,
        )
