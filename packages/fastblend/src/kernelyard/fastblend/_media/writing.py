"""Writing a job's frames to a video or a folder, while the job goes on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path

from torch import Tensor

from .._runtime import FileError, require_apart, require_writable
from .._runtime.programs.frames import FrameFolder
from .._runtime.programs.video import SUFFIXES, creating_video, open_video
from .encoder import ClipEncoder
from .frame_folder import writing_folder
from .pictures import Folder, pictures_in
from .source import Clip
from .threads import CONVERTERS, pool_of, working_behind
from .video import Video

Write = Callable[[Tensor], None]
Output = AbstractContextManager[Write]  # it appears only if all goes well in the `with` block


def paths_under(path: Path) -> list[Path]:
    """An input, and its pictures if it is a folder."""
    return [path, *pictures_in(path)] if path.is_dir() else [path]


def _stems_to_keep(clip: Clip) -> list[str]:
    """The names of a folder's pictures, unless two of them would become one PNG."""
    stems = [file.stem for file in clip.files] if isinstance(clip, Folder) else []
    return stems if len(set(stems)) == len(stems) else []


@contextmanager
def _writing_video(
    path: Path, inputs: Sequence[Clip], *, rate: Fraction | None, quality: int
) -> Iterator[Write]:
    """The first input that has a rate lends its timing, and the first with sound lends that."""
    videos = [clip for clip in inputs if isinstance(clip, Video)]
    with_sound = next((video for video in videos if video.has_sound), None)
    with (
        open_video(with_sound.path) if with_sound else nullcontext() as sound_source,
        creating_video(path) as output,
    ):
        encoder = ClipEncoder(
            output,
            path,
            like=next((clip for clip in inputs if clip.rate is not None), None),
            rate=rate,
            quality=quality,
            sound_source=sound_source,
        )
        # A few threads convert colours, and one feeds the codec, which has threads of its own.
        with pool_of(CONVERTERS) as converters, working_behind(1) as submit:

            def write(frame: Tensor) -> None:
                converted = converters.submit(encoder.convert, encoder.as_stored(frame))
                submit(lambda: encoder.encode(converted.result()))

            yield write
        encoder.finish(cut_sound=with_sound is not None and with_sound.shortened)


def output_at(
    path: Path,
    like: Clip,
    others: Sequence[Clip] = (),
    *,
    also_read: Sequence[Path] = (),
    rate: Fraction | None = None,
    quality: int = 16,
    overwrite: bool = False,
) -> Output:
    """Checks an output at once. Entering the result gives a function that takes each frame.

    Args:
        path: a video, or a folder: one that exists, or any name with no suffix.
        like: the input whose names, or whose timing, colours and sound, the output takes.
        others: the job's other clips. They lend a video what `like` lacks.
        also_read: the job's inputs that are not clips.
        rate: a steady frame rate, in place of the inputs' timing.
        quality: the codec's constant rate factor; lower is finer.
        overwrite: as for `FrameFolder`.
    """
    clips = [like, *others]
    inputs = [*also_read, *(each for clip in clips for each in (clip.path, *clip.files))]
    require_apart(inputs=inputs, outputs=[path])
    if path.is_dir() or not path.suffix:
        stems = _stems_to_keep(like)
        return writing_folder(FrameFolder(path, stems, inputs=inputs, overwrite=overwrite))
    if path.suffix.lower() not in SUFFIXES:
        raise FileError(path, f"expected a folder, or a video ending in {', '.join(SUFFIXES)}")
    require_writable(path)
    return _writing_video(path, clips, rate=rate, quality=quality)
