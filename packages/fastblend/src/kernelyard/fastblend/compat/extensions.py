"""In place of `diffsynth.extensions.FastBlend`."""

from typing import Any

from .._frames import Frames
from ._schedules import Config, smoothed

__all__ = ["FastBlendSmoother"]


def _as_images(mode: str, guide: Frames | None, style: Frames, *options: Any) -> list[Any]:
    if guide is None:
        raise ValueError("original_frames: expected the steady frames that guide the others")
    from .._media.pictures import as_image

    return [as_image(frame) for frame in smoothed(mode, guide, style, *options)]


class FastBlendSmoother:
    """The fast mode, from frames to a list of PIL images."""

    def __init__(self) -> None:
        self.batch_size, self.window_size = 8, 64
        self.ebsynth_config: Config = {
            "minimum_patch_size": 5, "threads_per_block": 8, "num_iter": 5, "gpu_id": 0,
            "guide_weight": 10.0, "initialize": "identity", "tracking_window_size": 0,
        }  # fmt: skip

    @staticmethod
    def from_model_manager(model_manager: object) -> "FastBlendSmoother":
        return FastBlendSmoother()

    def run(
        self, frames_guide: Frames, frames_style: Frames, batch_size: int, window_size: int,
        ebsynth_config: Config,
    ) -> list[Any]:  # fmt: skip
        return _as_images(
            "fast", frames_guide, frames_style, batch_size, window_size, ebsynth_config
        )

    def __call__(
        self, rendered_frames: Frames, original_frames: Frames | None = None, **kwargs: object
    ) -> list[Any]:
        options = self.batch_size, self.window_size, self.ebsynth_config
        return _as_images("fast", original_frames, rendered_frames, *options)
