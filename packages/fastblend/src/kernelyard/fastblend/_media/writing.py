"""Writing a job's frames to a video or a folder, while the job goes on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path

from torch import Tensor

from .._runtime import FileError
from .._runtime.programs.video import SUFFIXES, creating_video, open_video
from .encoder import ClipEncoder
from .frame_folder import writing_folder
from .pictures import Folder
from .source import Clip
from .threads import CONVERTERS, pool_of, working_behind
from .video import Video

Write = Callable[[Tensor], None]


def require_not_an_input(output: Path, *inputs: Path) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise FileError(output, "it is an input too; choose another output")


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


@contextmanager
def writing(
    path: Path,
    like: Clip,
    others: Sequence[Clip] = (),
    *,
    rate: Fraction | None = None,
    quality: int = 16,
) -> Iterator[Write]:
    """Yields a function that takes each frame. The output appears only if all goes well.

    Args:
        path: a video, or a folder: one that exists, or any name with no suffix.
        like: the input whose names, or whose timing, colours and sound, the output takes.
        others: the job's other inputs. They lend a video what `like` lacks.
        rate: a steady frame rate, in place of the inputs' timing.
        quality: the codec's constant rate factor; lower is finer.
    """
    inputs = [like, *others]
    require_not_an_input(path, *(clip.path for clip in inputs))
    if path.is_dir() or not path.suffix:
        writer = writing_folder(path, _stems_to_keep(like))
    elif path.suffix.lower() in SUFFIXES:
        writer = _writing_video(path, inputs, rate=rate, quality=quality)
    else:
        raise FileError(path, f"expected a folder, or a video ending in {', '.join(SUFFIXES)}")
    with writer as write:
        yield write
