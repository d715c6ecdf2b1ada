"""The functions behind FastBlend's web page: from files to `frames/` and `video.mp4`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._runtime import require_choice
from ._schedules import Interpolation, smoothed_frames

if TYPE_CHECKING:  # _media needs the extra `video`, so each function imports it when it is called
    from .._media.source import Clip

Result = tuple[str, Any, str]  # the output's folder, its frame rate, and its video


def _write(
    frames: Iterator[Tensor],
    folder: Path,
    *,
    fps: object,
    like: "Clip",
    others: Sequence["Clip"] = (),
) -> Result:
    from .._media.frame_folder import writing_folder
    from .._media.timing import DEFAULT_RATE, as_rate
    from .._media.writing import writing

    try:
        rate = as_rate(str(fps))
    except ValueError:  # the web page's box may be empty, or hold anything
        rate = None
    video = folder / "video.mp4"
    with (
        writing_folder(folder / "frames") as save,
        writing(video, like, others, rate=rate) as encode,
    ):
        for frame in frames:
            save(frame)
            encode(frame)
    rate = rate or like.rate or DEFAULT_RATE
    return str(folder), int(rate) if rate.denominator == 1 else float(rate), str(video)


def smooth_video(
    video_guide: str | None,
    video_guide_folder: str,
    video_style: str | None,
    video_style_folder: str,
    mode: str,
    window_size: int,
    batch_size: int,
    tracking_window_size: int,
    output_path: str,
    fps: object,
    minimum_patch_size: int,
    num_iter: int,
    guide_weight: float,
    initialize: str,
    progress: object = None,
) -> Result:
    """Deflickers the style, at the guide's size. A video is read in preference to a folder."""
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
        "tracking_window_size": tracking_window_size if mode == "Accurate" else 0,
    }
    guide_frames, style_frames = in_step(guide, style)
    frames = smoothed_frames(
        guide_frames,
        style_frames,
        mode=mode.lower(),
        batch_size=batch_size,
        window_size=window_size,
        config=config,
    )
    style_folder = style.path.parent if video_style else style.path
    folder = Path(output_path or style_folder / "output")
    return _write(frames, folder, fps=fps, like=style, others=[guide])


def interpolate_video(
    frames_path: str,
    keyframes_path: str,
    output_path: str,
    fps: object,
    batch_size: int,
    tracking_window_size: int,
    minimum_patch_size: int,
    num_iter: int,
    guide_weight: float,
    initialize: str,
    progress: object = None,
) -> Result:
    """Paints a folder of frames from a folder of keyframes."""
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
    job = Interpolation(
        guide,  # type: ignore[arg-type]  # a Folder has all of a Sequence that is used
        list(keys.values()),
        list(keys),
        batch_size=batch_size,
        config=config,
    )
    frames = job.from_one_key() if len(keys) == 1 else job.between_keys()
    return _write(frames, Path(output_path or Path(keyframes_path, "output")), fps=fps, like=guide)
