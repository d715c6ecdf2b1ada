"""The subcommand `interpolate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._video.interpolate import iter_interpolate
from .options import add_guide, add_shared_options

SUMMARY = "carry painted keyframes through a video"
LESS_MEMORY = "smaller frames, or --device cpu"


def add_options(parser: ArgumentParser) -> None:
    add_guide(parser)
    parser.add_argument(
        "keys",
        type=Path,
        metavar="KEYS",
        help="a picture or a folder of them, named as the guide's frames or numbered from 0",
    )
    add_shared_options(parser)


def run(options: Namespace) -> None:
    # These need the extra `video`, and --help does not.
    from .._media.clips import open_clip
    from .._media.keys import read_keys
    from .._media.writing import paths_under
    from .job import starting

    with starting(options) as job:
        guide = open_clip(options.guide)
        mask = job.open_mask(like=guide)
        output = job.check_output(like=guide, guide=guide, also_read=paths_under(options.keys))
        frames = iter_interpolate(
            guide,
            read_keys(options.keys, guide),
            mask=mask,
            cuts=options.cuts,
            settings=job.settings,
            device=job.device,
            group=job.ranks.group,
        )
        job.write(frames, output, like=guide, guide=guide)
