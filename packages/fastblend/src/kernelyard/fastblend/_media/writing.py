"""Writing a job's frames to a video or a folder, while the job goes on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path

import torch
from torch import Tensor

from .._channels import colour_count, has_alpha
from .._frames import FRAME_DTYPE
from .._runtime import FileError, require_apart, require_writable
from .._runtime.programs.frames import FrameFolder
from .._runtime.programs.video import creating_video, open_video
from .._runtime.programs.video_codecs import SUFFIXES, Encoding
from .delivery import Wishes, picture_storage, video_encoding
from .encoder import ClipEncoder
from .frame_folder import writing_folder
from .numbering import slots
from .pictures import Folder, pictures_in
from .source import Clip, note
from .threads import CONVERTERS, pool_of, working_behind
from .timing import DEFAULT_RATE, Slots, Timeline

Write = Callable[[Tensor], None]

_MOST_DRIFT = Fraction(1, 10)  # seconds by which sound may part from its pictures, by their end


def paths_under(path: Path) -> list[Path]:
    """An input, and its pictures if it is a folder."""
    return [path, *pictures_in(path)] if path.is_dir() else [path]


class Output(ABC):
    """An output that has been checked, and that appears only if all goes well in `writing`."""

    dtype: torch.dtype  # in which frames lose nothing that it could hold
    keeps_alpha: bool

    @abstractmethod
    def writing(self, field_order: str | None = None) -> AbstractContextManager[Write]:
        """Gives a function that takes each frame. With a `field_order`, they are interlaced."""


class _FolderOutput(Output):
    def __init__(
        self, path: Path, like: Clip, painted: Clip, inputs: Sequence[Path], wishes: Wishes
    ) -> None:
        storage = picture_storage(path, painted, like, wishes)
        # The names of a folder's pictures are kept, unless two of them would become one.
        stems = [file.stem for file in like.files] if isinstance(like, Folder) else []
        stems = stems if len(set(stems)) == len(stems) else []
        self._folder = FrameFolder(
            path, stems, inputs=inputs, overwrite=wishes.overwrite, storage=storage
        )
        self.dtype = FRAME_DTYPE if storage.bits == 8 else torch.uint16
        if storage.format == "exr":
            self.dtype = torch.float32
        self.keeps_alpha = True

    def writing(self, field_order: str | None = None) -> AbstractContextManager[Write]:
        return writing_folder(self._folder)


class _VideoOutput(Output):
    """The first clip that has a rate lends its timing, and the first with sound lends that."""

    def __init__(self, path: Path, clips: Sequence[Clip], painted: Clip, wishes: Wishes) -> None:
        self._path, self._clips, self._painted, self._wishes = path, clips, painted, wishes
        self._timed = next((clip for clip in clips if clip.rate is not None), None)
        self._model = self._timed if self._timed and self._timed.reader else None
        self._bits = max(clips[0].storage.bits, painted.storage.bits)
        with_alpha, without = (self._encoding(has_alpha=each) for each in (True, False))
        self.keeps_alpha = with_alpha.has_alpha
        self.dtype = torch.uint16 if without.is_deep else FRAME_DTYPE

    def _encoding(self, *, has_alpha: bool, field_order: str | None = None) -> Encoding:
        reader = self._model.reader if self._model else None
        return video_encoding(
            self._path,
            reader,
            self._wishes,
            side=min(*self._clips[0].size, *self._painted.size),
            bits=self._bits,
            has_alpha=has_alpha,
            field_order=field_order,
        )

    def _timeline(self) -> Timeline:
        rate, like = self._wishes.rate, self._clips[0]
        if rate is None and self._timed is not None:
            return Timeline(self._timed.rate or DEFAULT_RATE, self._timed)
        rate = rate or DEFAULT_RATE
        return Timeline(
            rate, Slots(slots(like.numbers, len(like)), rate) if isinstance(like, Folder) else None
        )

    def _clip_with_sound(self, rate: Fraction) -> Clip | None:
        clip = next((each for each in self._clips if each.reader and each.reader.has_sound), None)
        if clip is None or clip.rate is None or clip.rate == rate:
            return clip
        if (clip.count or clip.exact_count()) * abs(1 / rate - 1 / clip.rate) <= _MOST_DRIFT:
            return clip
        note(
            f"the sound of {clip.path} is left out, since it would not stay in step: it goes with"
            f" {float(clip.rate):.4g} fps, and the output has {float(rate):.4g}; --fps sets that"
        )
        return None

    def _note_losses(self, encoding: Encoding, *, has_alpha: bool, field_order: str | None) -> None:
        if has_alpha and not encoding.has_alpha:
            note(
                f"{self._path} drops the transparency; a folder, .mov, .mkv or .webm would keep it"
            )
        if (self._wishes.bits or self._bits) > 8 and not encoding.is_deep:
            note(
                f"{self._path} holds only 8 bits a channel; a folder, .mov, .mp4 or .mkv holds more"
            )
        if field_order and not encoding.field_order:
            note(f"{self._path} is interlaced, but {encoding.codec} cannot be marked so")

    @contextmanager
    def writing(self, field_order: str | None = None) -> Iterator[Write]:
        timeline = self._timeline()
        with_sound = self._clip_with_sound(timeline.rate)
        encoding: Encoding | None = None
        with (
            open_video(with_sound.path) if with_sound else nullcontext() as sound_source,
            creating_video(self._path) as output,
        ):
            encoder = ClipEncoder(
                output, self._path, timeline, painted=self._painted, model=self._model
            )
            # A few threads convert colours, and one feeds the codec, which has threads of its own.
            with pool_of(CONVERTERS) as converters, working_behind(1) as submit:

                def write(frame: Tensor) -> None:
                    nonlocal encoding
                    channels = frame.shape[2]
                    if encoding is None:
                        encoding = self._encoding(
                            has_alpha=has_alpha(channels), field_order=field_order
                        )
                        self._note_losses(
                            encoding, has_alpha=has_alpha(channels), field_order=field_order
                        )
                        encoder.start(frame, encoding, quality=self._wishes.quality)
                        if with_sound:
                            encoder.add_sound(sound_source, with_sound.start)
                    if not encoding.has_alpha:
                        frame = frame[..., : colour_count(channels)]
                    converted = converters.submit(encoder.convert, frame)
                    submit(lambda: encoder.encode(converted.result()))

                yield write
            encoder.finish(cut_sound=with_sound is not None and with_sound.shortened)


def output_at(
    path: Path,
    like: Clip,
    others: Sequence[Clip] = (),
    *,
    wishes: Wishes,
    painted: Clip | None = None,
    also_read: Sequence[Path] = (),
) -> Output:
    """Checks an output at once.

    Args:
        path: a video, or a folder: one that exists, or any name with no suffix.
        like: the input whose names, or whose timing, codec and sound, the output takes.
        others: the job's other clips. They lend a video what `like` lacks.
        painted: the input whose colours the frames have, if that is not `like`.
        also_read: the job's other inputs.
    """
    clips = [like, *others]
    inputs = [*also_read, *(each for clip in clips for each in (clip.path, *clip.files))]
    require_apart(inputs=inputs, outputs=[path])
    if path.is_dir() or not path.suffix:
        return _FolderOutput(path, like, like if painted is None else painted, inputs, wishes)
    if path.suffix.lower() not in SUFFIXES:
        raise FileError(path, f"expected a folder, or a video ending in {', '.join(SUFFIXES)}")
    require_writable(path)
    return _VideoOutput(path, clips, like if painted is None else painted, wishes)
