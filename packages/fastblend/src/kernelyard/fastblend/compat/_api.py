"""The functions behind FastBlend's web page: from files to `frames/` and `video.mp4`."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._runtime import require_choice
from ._schedules import Keyed, smoothed

if TYPE_CHECKING:
    from .._media.clips import Clip

Result = tuple[str, Any, str]  # the output's folder, its frame rate, and its video


def _rate_of(fps: object) -> Fraction | None:
    from .._media.clips import as_rate

    try:
        return as_rate(str(fps))
    except ValueError:
        return None


def _write(
    frames: Iterator[Tensor], folder: Path, fps: object, like: "Clip", *others: "Clip"
) -> Result:
    from .._media.pictures import writing_folder
    from .._media.writing import writing

    rate, video = _rate_of(fps), folder / "video.mp4"
    with writing_folder(folder / "frames") as save, writing(video, like, others, rate) as encode:
        for frame in frames:
            save(frame)
            encode(frame)
    rate = rate or like.rate or Fraction(30)
    return str(folder), int(rate) if rate.denominator == 1 else float(rate), str(video)


def smooth_video(
    video_guide: str | None, video_guide_folder: str, video_style: str | None,
    video_style_folder: str, mode: str, window_size: int, batch_size: int,
    tracking_window_size: int, output_path: str, fps: object, minimum_patch_size: int,
    num_iter: int, guide_weight: float, initialize: str, progress: object = None,
) -> Result:  # fmt: skip
    """The style takes the guide's size. A video wins over a folder."""
    from .._media.clips import in_step, open_clip

    require_choice("mode", mode, "Fast", "Balanced", "Accurate")
    if not (video_guide or video_guide_folder) or not (video_style or video_style_folder):
        raise ValueError("video_guide, video_style: expected a video or a folder for each")
    guide = open_clip(Path(video_guide or video_guide_folder))
    style = open_clip(Path(video_style or video_style_folder))
    style.resize_to(guide)
    config = {
        "minimum_patch_size": minimum_patch_size,
        "num_iter": num_iter,
        "guide_weight": guide_weight,
        "initialize": initialize,
        "tracking_window_size": tracking_window_size * (mode == "Accurate"),
    }
    beside = style.path.parent if video_style else style.path
    frames = smoothed(mode.lower(), *in_step(guide, style), batch_size, window_size, config)
    return _write(frames, Path(output_path or beside / "output"), fps, style, guide)


def interpolate_video(
    frames_path: str, keyframes_path: str, output_path: str, fps: object, batch_size: int,
    tracking_window_size: int, minimum_patch_size: int, num_iter: int, guide_weight: float,
    initialize: str, progress: object = None,
) -> Result:  # fmt: skip
    """Both paths are folders of pictures."""
    from .._media.keys import read_keys
    from .._media.pictures import Folder

    guide = Folder(Path(frames_path))
    keys = read_keys(Path(keyframes_path), guide)
    config = {
        "minimum_patch_size": minimum_patch_size,
        "num_iter": num_iter,
        "guide_weight": guide_weight,
        "initialize": initialize,
        "tracking_window_size": tracking_window_size,
    }
    keyed = Keyed(guide, list(keys.values()), list(keys), batch_size, config)  # type: ignore[arg-type]
    frames = keyed.from_one_key() if len(keys) == 1 else keyed.between_keys()
    return _write(frames, Path(output_path or Path(keyframes_path, "output")), fps, guide)
