"""ComfyUI-fastblend's forms of FastBlend's two front ends, which take arrays and return frames."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from torch import Tensor

from .._frames import resized
from .._runtime import as_int
from ._arrays import as_arrays
from ._config import Config
from ._schedules import Interpolation, frames_in_levels, smoothed_frames

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def is_clip_in_memory(given: object) -> bool:
    """Whether it is an array of frames or a list of them, where FastBlend takes a folder."""
    if isinstance(given, (list, tuple)):
        return bool(given) and hasattr(given[0], "shape")
    return len(getattr(given, "shape", ())) >= 3


def _at_size_of(guide: Any, name: str, styles: Any) -> Iterator[Tensor]:
    return (resized(frame, guide[0].shape[:2]) for frame in frames_in_levels(name, styles))


def smoothed_arrays(
    guide: Any, style: Any, *, mode: str, batch_size: int, window_size: int, config: Config
) -> list[Any]:
    """Deflickers the style at the guide's size, for as long as both last."""
    if not is_clip_in_memory(style):
        raise TypeError("video_style_folder: expected frames, as video_guide_folder is")
    count = min(len(guide), len(style))
    frames = smoothed_frames(
        guide[:count],
        _at_size_of(guide, "video_style_folder", style[:count]),
        mode=mode,
        batch_size=batch_size,
        window_size=window_size,
        config=config,
        names=("video_guide_folder", "video_style_folder"),
    )
    return as_arrays(frames)


def _interpolated_arrays(
    *,
    frames_np_list: Any,
    keyframes_np_list: Any,
    select_every_nth: int,
    batch_size: int,
    output_path: object = None,
    fps: object = None,
    progress: object = None,
    **config: Any,
) -> list[Any]:
    """The keys are for frames 0, `select_every_nth`, and so on. Nothing is written."""
    for name, clip in ("frames_np_list", frames_np_list), ("keyframes_np_list", keyframes_np_list):
        if not is_clip_in_memory(clip) or not len(clip):
            raise TypeError(f"{name}: expected an array of frames, got {type(clip).__name__}")
    count = len(keyframes_np_list)
    step = as_int("select_every_nth", select_every_nth, 1 if count > 1 else 0)
    if (count - 1) * step >= len(frames_np_list):
        raise ValueError(
            f"select_every_nth: it puts the last of {count} keys on frame {(count - 1) * step},"
            f" but there are {len(frames_np_list)} frames"
        )
    keys = _at_size_of(frames_np_list, "keyframes_np_list", keyframes_np_list)
    numbers = [number * step for number in range(count)]
    job = Interpolation(frames_np_list, keys, numbers, batch_size=batch_size, config=config)
    return as_arrays(job.from_one_key() if count == 1 else job.between_keys())


def or_with_arrays(
    interpolate_video: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]:
    """Lets `interpolate_video` also be called with ComfyUI-fastblend's keywords."""

    @functools.wraps(interpolate_video)
    def either(*arguments: Any, **keywords: Any) -> Any:
        chosen: Any = _interpolated_arrays if "frames_np_list" in keywords else interpolate_video
        return chosen(*arguments, **keywords)

    return either
