"""The functions behind FastBlend's web page: from files to `frames/` and `video.mp4`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._frames import FRAME_BITS
from .._runtime import as_path, require_choice
from ._in_memory import is_clip_in_memory, or_with_arrays, smoothed_arrays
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
    keys: Path | None = None,
) -> Result:
    from .._media.delivery import Wishes
    from .._media.frame_folder import writing_folder
    from .._media.source import note
    from .._media.timing import DEFAULT_RATE, as_rate
    from .._media.writing import output_at, paths_under
    from .._runtime.programs.frames import FrameFolder

    try:
        rate = as_rate(str(fps))
    except ValueError:  # the web page's box may be empty, or hold anything
        rate = None
    if like.storage.bits > FRAME_BITS:
        note(f"{like.path} has {like.storage.bits} bits a channel, and is read in {FRAME_BITS}")
    video = folder / "video.mp4"
    sources = [clip.path for clip in (like, *others)] + ([keys] if keys else [])
    inputs = [path for source in sources for path in paths_under(source)]
    # FastBlend replaces whatever has a frame's name, and its callers have no way to ask for that.
    pictures = FrameFolder(folder / "frames", inputs=inputs, overwrite=True)
    with (
        writing_folder(pictures) as save,
        output_at(
            video, like, others, wishes=Wishes(rate=rate, bits=8), also_read=inputs
        ).writing() as encode,
    ):
        for frame in frames:
            save(frame)
            encode(frame)
    rate = rate or like.rate or DEFAULT_RATE
    return str(folder), int(rate) if rate.denominator == 1 else float(rate), str(video)


def _given(name: str, path: object) -> Path | None:
    """The web page passes None or an empty string for a box that is left empty."""
    return None if path is None or (isinstance(path, str) and not path) else as_path(name, path)


def _video_or_folder(name: str, video: object, folder: object) -> Path:
    if path := _given(name, video) or _given(f"{name}_folder", folder):
        return path
    raise ValueError(f"{name}, {name}_folder: expected one of them")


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
) -> Result | list[Any]:
    """Deflickers the style, at the guide's size. A video is read in preference to a folder.

    Given arrays in place of the folders, it writes nothing, and returns the frames.
    """
    require_choice("mode", mode, "Fast", "Balanced", "Accurate")
    config = {
        "minimum_patch_size": minimum_patch_size,
        "num_iter": num_iter,
        "guide_weight": guide_weight,
        "initialize": initialize,
        "tracking_window_size": tracking_window_size if mode == "Accurate" else 0,
    }
    if is_clip_in_memory(video_guide_folder):
        return smoothed_arrays(
            video_guide_folder,
            video_style_folder,
            mode=mode.lower(),
            batch_size=batch_size,
            window_size=window_size,
            config=config,
        )
    from .._media.clips import in_step, open_clip

    guide = open_clip(_video_or_folder("video_guide", video_guide, video_guide_folder))
    style = open_clip(_video_or_folder("video_style", video_style, video_style_folder))
    style.resize_to(guide)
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
    folder = _given("output_path", output_path) or style_folder / "output"
    return _write(frames, folder, fps=fps, like=style, others=[guide])


@or_with_arrays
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
    """Paints a folder of frames from a folder of keyframes.

    Given `frames_np_list`, `keyframes_np_list` and `select_every_nth` in place of the two paths, it
    writes nothing, and returns the frames.
    """
    from .._media.keys import read_keys
    from .._media.pictures import Folder

    guide = Folder(as_path("frames_path", frames_path))
    keys_path = as_path("keyframes_path", keyframes_path)
    keys = read_keys(keys_path, guide)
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
    folder = _given("output_path", output_path) or keys_path / "output"
    return _write(frames, folder, fps=fps, like=guide, keys=keys_path)
