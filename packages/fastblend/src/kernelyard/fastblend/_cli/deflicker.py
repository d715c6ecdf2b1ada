"""The subcommand `deflicker`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._video.deflicker import MODES, iter_deflicker
from .options import add_guide, add_shared_options

SUMMARY = "steady a flickering video, by its original or by itself"
LESS_MEMORY = "a smaller --window, or --device cpu"


def add_options(parser: ArgumentParser) -> None:
    add_guide(parser)
    add = parser.add_argument
    style = add(
        "style",
        type=Path,
        metavar="[STYLE]",
        help="what flickers; without it, GUIDE is steadied itself",
    )
    style.required = False  # with nargs="?", no option could stand between the two clips
    add(
        "--mode",
        choices=list(MODES),
        default="fast",
        type=str.lower,
        help="how the frames of a window are matched (fast)",
    )
    add("--window", type=int, default=15, metavar="N", help="frames on each side (15)")
    add_shared_options(parser)


def run(options: Namespace) -> None:
    # These need the extra `video`, and --help does not.
    from .._media.clips import in_step, open_clip
    from .._media.source import note
    from .job import starting

    with starting(options) as job:
        guide = style = open_clip(options.guide)
        if options.style not in (None, options.guide):
            style = open_clip(options.style)
        job.find_fields(style, guide)
        if style is not guide:
            guide = job.fitted(guide, style)
            if guide.shortened:
                note(
                    f"{style.path} has only {guide.count} frames, so {guide.path} is cut to as many"
                )
        output = job.check_output(like=style, guide=guide, painted=style)
        style.dtype = output.dtype
        if options.mask_as_alpha and not output.keeps_alpha:
            note(f"{options.output} has no alpha, so the style shows outside the mask")
        guide_frames, style_frames = (guide, None) if style is guide else in_step(guide, style)
        frames = iter_deflicker(
            guide_frames,
            style_frames,
            mode=options.mode,
            window=options.window,
            mask=job.open_mask(style, guide, output.dtype),
            cuts=options.cuts,
            settings=job.settings,
            device=job.device,
            group=job.ranks.group,
            extra_guides=job.open_extra_guides(style, guide),
            mask_as_alpha=options.mask_as_alpha and output.keeps_alpha,
            dtype=output.dtype,
        )
        job.write(frames, output, like=style, guide=guide)
