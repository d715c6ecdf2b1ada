"""The subcommand `deflicker`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

from .._runtime import Ranks
from .._video.deflicker import MODES, iter_deflicker
from .options import CLIP_HELP, add_guide, add_shared_options

HELP = "steady a flickering video by its original"


def add_arguments(parser: ArgumentParser) -> None:
    add_guide(parser)
    add = parser.add_argument
    add("style", type=Path, metavar="STYLE", help=f"what flickers: {CLIP_HELP}")
    add("--mode", choices=list(MODES), default="fast", type=str.lower)
    add("--window", type=int, default=15, metavar="N", help="frames on each side (15)")
    add_shared_options(parser)


def run(options: Namespace, ranks: Ranks, device: torch.device) -> None:
    # These need the extra `video`, and --help does not.
    from .._media.clips import in_step, open_clip
    from .job import Job

    job = Job(options, ranks, device)
    guide, style = open_clip(options.guide), open_clip(options.style)
    guide.resize_to(style)
    guide_frames, style_frames = in_step(guide, style)
    frames = iter_deflicker(
        guide_frames,
        style_frames,
        mode=options.mode,
        window=options.window,
        mask=job.open_mask(like=style),
        cuts=options.cuts,
        settings=job.settings,
        device=device,
        group=ranks.group,
    )
    job.write(frames, like=style, guide=guide)
