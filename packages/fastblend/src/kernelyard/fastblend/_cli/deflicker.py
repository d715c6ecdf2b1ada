"""The subcommand `deflicker`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._video.deflicker import MODES, iter_deflicker
from .options import CLIP_HELP, add_guide, add_shared_options

SUMMARY = "steady a flickering video by its original"
LESS_MEMORY = "a smaller --window, or --device cpu"


def add_options(parser: ArgumentParser) -> None:
    add_guide(parser)
    add = parser.add_argument
    add("style", type=Path, metavar="STYLE", help=f"what flickers: {CLIP_HELP}")
    add("--mode", choices=list(MODES), default="fast", type=str.lower)
    add("--window", type=int, default=15, metavar="N", help="frames on each side (15)")
    add_shared_options(parser)


def run(options: Namespace) -> None:
    # These need the extra `video`, and --help does not.
    from .._media.clips import in_step, open_clip
    from .job import starting

    with starting(options) as job:
        guide, style = open_clip(options.guide), open_clip(options.style)
        guide.resize_to(style)
        mask = job.open_mask(like=style)
        output = job.check_output(like=style, guide=guide)
        guide_frames, style_frames = in_step(guide, style)
        frames = iter_deflicker(
            guide_frames,
            style_frames,
            mode=options.mode,
            window=options.window,
            mask=mask,
            cuts=options.cuts,
            settings=job.settings,
            device=job.device,
            group=job.ranks.group,
        )
        job.write(frames, output, like=style, guide=guide)
