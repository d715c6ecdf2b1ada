"""What both subcommands do before and after their own work. It needs the extra `video`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from .._media.clips import open_clip
from .._media.source import Clip
from .._media.timing import as_rate
from .._media.writing import Output, output_at
from .._plugin import command_device
from .._runtime import Ranks, launched
from .._settings import Settings


class Job:
    """One run of a subcommand. Making it checks the shared options and sets the process up."""

    def __init__(self, options: Namespace, ranks: Ranks, device: torch.device) -> None:
        if device.type == "cuda":
            torch.set_num_threads(1)  # idle threads would spin on the cores that the codecs need
        self.settings = Settings(
            patch_size=options.patch_size, vote=options.vote, seed=options.seed
        )
        self._rate = None if options.fps is None else as_rate(options.fps)
        self._options = options
        self.ranks = ranks
        self.device = device
        self._mask: Clip | None = None

    def open_mask(self, like: Clip) -> Tensor | Clip | None:
        """Opens --mask at the size of `like`. A single picture is the mask of every frame."""
        if self._options.mask is None:
            return None
        self._mask = open_clip(self._options.mask)
        self._mask.resize_to(like)
        if self._mask.count == 1:
            return next(iter(self._mask))[..., :1]
        return self._mask

    def check_output(self, *, like: Clip, guide: Clip, also_read: Sequence[Path] = ()) -> Output:
        """Returns --output, to be written in the manner of `like`, if nothing would be lost."""
        return output_at(
            self._options.output,
            like,
            [guide] if self._mask is None else [guide, self._mask],
            also_read=also_read,
            rate=self._rate,
            quality=self._options.crf,
            overwrite=self._options.overwrite,
        )

    def write(self, frames: Iterator[Tensor], output: Output, *, like: Clip, guide: Clip) -> None:
        """Makes the frames. The first process writes them."""
        if self.ranks.rank > 0:
            for _ in frames:  # taking them is what makes this process do its share
                pass
            return
        total = min((clip.count for clip in (guide, like) if clip.count), default=None)
        hide_bar = True if self._options.quiet else None  # None shows it on a terminal alone
        with output as write, tqdm(frames, total=total, unit="frame", disable=hide_bar) as progress:
            for frame in progress:
                write(frame)


@contextmanager
def starting(options: Namespace) -> Iterator[Job]:
    """Yields this process's job, once it has a device and has joined any others."""
    with launched(command_device(options.device)) as (ranks, device):
        yield Job(options, ranks, device)
