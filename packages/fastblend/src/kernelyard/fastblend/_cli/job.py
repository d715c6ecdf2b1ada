"""What both subcommands do before and after their own work. It needs the extra `video`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from .._channels import has_alpha, is_transparent
from .._frames import Frames
from .._media.clips import open_clip
from .._media.delivery import Wishes
from .._media.fields import fields_woven
from .._media.pairing import beside
from .._media.source import Clip, note
from .._media.timing import as_rate
from .._media.writing import Output, output_at, paths_under
from .._plugin import command_device
from .._runtime import FileError, Ranks, launched
from .._settings import Settings


class _Alongside:
    """A mask's or an extra guide's frames, one for each of `count`. It may be read again."""

    def __init__(self, clip: Clip, count: int, channels: slice = slice(None)) -> None:
        self._clip, self._count, self._channels = clip, count, channels

    def __iter__(self) -> Iterator[Tensor]:
        frames = iter(self._clip)
        for number in range(self._count):
            if (frame := next(frames, None)) is None:
                reason = f"it lasts for only {number} of the {self._count} frames"
                raise FileError(self._clip.path, reason)
            yield frame[..., self._channels]


def _length(lead: Clip, guide: Clip) -> int:
    """How many frames a job makes."""
    return min(clip.exact_count() for clip in {lead, guide})


class Job:
    """One run of a subcommand. Making it checks the shared options and sets the process up."""

    def __init__(self, options: Namespace, ranks: Ranks, device: torch.device) -> None:
        if device.type == "cuda":
            torch.set_num_threads(1)  # idle threads would spin on the cores that the codecs need
        self.settings = Settings(
            patch_size=options.patch_size,
            vote=options.vote,
            seed=options.seed,
            temporal_weight=options.temporal_weight,
            level_exposure=options.level_exposure,
            premultiply=options.premultiply,
        )
        if options.mask_as_alpha and options.mask is None:
            raise ValueError("--mask-as-alpha: expected a --mask too")
        self._wishes = Wishes(
            rate=None if options.fps is None else as_rate(options.fps),
            quality=options.crf,
            overwrite=options.overwrite,
            format=options.format,
            bits=options.bits,
        )
        self._options = options
        self.ranks = ranks
        self.device = device
        self.field_order: str | None = None

    def find_fields(self, lead: Clip, guide: Clip, *, is_resized: bool = False) -> None:
        """Has the fields of interlaced footage kept apart, if the output is to have its rows."""
        model = lead if lead.rate else guide
        is_upright = model.reader is not None and not model.reader.orientation.is_transposed
        if model.reader and is_upright and model.size == lead.size and not is_resized:
            self.field_order = model.reader.field_order
        lead.splits_fields = self.field_order is not None
        for clip in dict.fromkeys([lead, guide]):
            if clip.reader and clip.reader.field_order and not self.field_order:
                note(f"{clip.path} is interlaced, but is taken as whole frames; deinterlace it")

    def fitted(self, clip: Clip, lead: Clip) -> Clip:
        """A clip at the size of `lead`, with a frame for each of its frames."""
        clip.resize_to(lead)
        clip.splits_fields = lead.splits_fields
        return beside(lead, clip, rate=self._wishes.rate)

    def open_mask(
        self, lead: Clip, guide: Clip, dtype: torch.dtype, *, keys: Clip | None = None
    ) -> Tensor | Frames | None:
        """Opens --mask. A single picture is the mask of every frame.

        It may have the size of the `keys`, if the output is to have that.
        """
        if self._options.mask is None:
            return None
        clip = open_clip(self._options.mask)
        clip.dtype = dtype
        by_alpha = has_alpha(clip.channels) and any(map(is_transparent, clip))
        channel = slice(-1, None) if by_alpha else slice(1)
        if keys is None or clip.size != keys.size:
            clip.resize_to(lead)
        clip.splits_fields = lead.splits_fields
        if clip.count == 1:
            return next(iter(clip))[..., channel]
        return _Alongside(beside(lead, clip, rate=self._wishes.rate), _length(lead, guide), channel)

    def open_extra_guides(self, lead: Clip, guide: Clip) -> list[tuple[Frames, float]]:
        return [
            (_Alongside(self.fitted(open_clip(path), lead), _length(lead, guide)), weight)
            for path, weight in self._options.extra_guides
        ]

    def check_output(
        self, *, like: Clip, guide: Clip, painted: Clip, also_read: Sequence[Path] = ()
    ) -> Output:
        """Returns --output, to be written in the manner of `like`, if nothing would be lost."""
        options = self._options
        others = [path for path, _ in options.extra_guides] + (
            [options.mask] if options.mask else []
        )
        also_read = [*also_read, *(file for path in others for file in paths_under(path))]
        return output_at(
            options.output, like, [guide], wishes=self._wishes, painted=painted, also_read=also_read
        )

    def write(self, frames: Iterator[Tensor], output: Output, *, like: Clip, guide: Clip) -> None:
        """Makes the frames. The first process writes them."""
        if self.ranks.rank > 0:
            for _ in frames:  # taking them is what makes this process do its share
                pass
            return
        total = min((clip.count for clip in (guide, like) if clip.count), default=None)
        hide_bar = True if self._options.quiet else None  # None shows it on a terminal alone
        with (
            output.writing(self.field_order) as write,
            tqdm(frames, total=total, unit="frame", disable=hide_bar) as progress,
        ):
            for frame in progress:
                write(fields_woven(frame) if self.field_order else frame)


@contextmanager
def starting(options: Namespace) -> Iterator[Job]:
    """Yields this process's job, once it has a device and has joined any others."""
    with launched(command_device(options.device)) as (ranks, device):
        yield Job(options, ranks, device)
