"""The subcommand `interpolate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

from .._runtime import Ranks
from .._video.interpolate import iter_interpolate
from .options import add_guide, add_shared_options

HELP = "carry painted keyframes through a video"


def add_arguments(parser: ArgumentParser) -> None:
    add_guide(parser)
    parser.add_argument(
        "keys",
        type=Path,
        metavar="KEYS",
        help="a picture or a folder of them, named as the guide's frames or numbered from 0",
    )
    add_shared_options(parser)


def run(options: Namespace, ranks: Ranks, device: torch.device) -> None:
    # These need the extra `video`, and --help does not.
    from .._media.clips import open_clip
    from .._media.keys import read_keys
    from .._media.writing import require_not_an_input
    from .job import Job

    job = Job(options, ranks, device)
    guide = open_clip(options.guide)
    mask = job.open_mask(like=guide)
    require_not_an_input(options.output, options.keys)
    frames = iter_interpolate(
        guide,
        read_keys(options.keys, guide),
        mask=mask,
        cuts=options.cuts,
        settings=job.settings,
        device=device,
        group=ranks.group,
    )
    job.write(frames, like=guide, guide=guide)
