"""The subcommand `interpolate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .._channels import colour_count, has_colour, is_transparent, with_channels
from .._video.cuts import checked_cuts
from .._video.guides import Guides
from .._video.interpolate import checked_keys, interpolated_frames
from .._video.masks import Masks
from .options import add_guide, add_shared_options

if TYPE_CHECKING:  # _media needs the extra `video`, and --help does not
    from .._media.pictures import Folder
    from .._media.source import Clip

SUMMARY = "carry painted keyframes through a video"
LESS_MEMORY = "smaller frames, or --device cpu"


def frame_numbers(text: str) -> list[int]:
    """Reads --key-frames. argparse puts this function's name in its message for a bad value."""
    return [int(number) for number in text.split(",")]


def add_options(parser: ArgumentParser) -> None:
    add_guide(parser)
    add = parser.add_argument
    add(
        "keys",
        type=Path,
        metavar="KEYS",
        help="a picture or a folder of them, named or numbered as their frames",
    )
    add(
        "--first-frame",
        type=int,
        metavar="N",
        help="the number that the keys give to GUIDE's first frame",
    )
    add(
        "--key-frames",
        type=frame_numbers,
        metavar="N,N",
        help="the keys' frames, in the order of their names",
    )
    add(
        "--size",
        choices=["guide", "keys"],
        default="guide",
        help="whose size the output has (guide)",
    )
    add(
        "--colours",
        choices=["keys", "guide"],
        default="keys",
        help="whose colour tags describe the paint (keys)",
    )
    add_shared_options(parser)


def _fit_keys(keys: "Folder", guide: "Clip", options: Namespace) -> None:
    from .._media.delivery import colours_of
    from .._media.source import note

    largest = max(keys.sizes, key=lambda size: size.height * size.width)
    keys.size = largest if options.size == "keys" else guide.size
    if set(keys.sizes) != {keys.size}:
        hint = "; --size keys keeps theirs" if largest.width > keys.size.width else ""
        whose = "the largest" if options.size == "keys" else guide.path
        note(f"the keys in {keys.path} are resized to the {keys.size} of {whose}{hint}")
    guides_colours = colours_of(guide)
    if (
        options.colours == "keys"
        and not colours_of(keys)
        and guides_colours
        and not guides_colours.is_like_srgb
    ):
        note(
            f"{guide.path} has HDR or wide colours, but the keys are taken to be sRGB, and the"
            " output is tagged so; if they were painted in its colours, add --colours guide"
        )


def _print_places(keys: "Folder", frames: list[int], guide: "Clip") -> None:
    for frame, file in sorted(zip(frames, keys.files, strict=True)):
        name = f" ({guide.files[frame].name})" if len(guide.files) > max(1, frame) else ""
        line = f"{file.name} -> frame {frame}{name}"
        print(line.encode(errors="backslashreplace").decode(), flush=True)


def run(options: Namespace) -> None:
    from .._media.clips import open_clip
    from .._media.keys import frames_under
    from .._media.pictures import Folder
    from .._media.writing import paths_under
    from .job import starting

    with starting(options) as job:
        guide, keys = open_clip(options.guide), Folder(options.keys, are_keys=True)
        painted = keys if options.colours == "keys" else guide
        output = job.check_output(
            like=guide, guide=guide, painted=painted, also_read=paths_under(options.keys)
        )
        _fit_keys(keys, guide, options)
        places = frames_under(
            keys, guide, first_frame=options.first_frame, given=options.key_frames
        )
        if job.ranks.rank == 0:
            _print_places(keys, places, guide)
        job.find_fields(guide, guide, is_resized=keys.size != guide.size)
        keys.dtype, keys.splits_fields = output.dtype, guide.splits_fields
        styles = list(keys)
        is_layer = any(map(is_transparent, styles))
        if not is_layer:  # painting programs save alpha even when they do not use it
            styles = [style[..., : colour_count(keys.channels)] for style in styles]
        if is_layer or options.mask is not None:  # the footage may show
            guide.dtype = output.dtype
            if has_colour(guide.channels) and not is_layer:
                styles = [with_channels(style, 3) for style in styles]
        high_range = output.dtype.is_floating_point
        frames = interpolated_frames(
            Guides(guide, job.open_extra_guides(guide, guide), high_range=high_range),
            checked_keys(dict(zip(places, styles, strict=True)), high_range=high_range),
            masks=Masks(
                job.open_mask(guide, guide, output.dtype, keys=keys), as_alpha=options.mask_as_alpha
            ),
            cuts=checked_cuts(options.cuts),
            settings=job.settings,
            device=job.device,
            dtype=output.dtype,
            size=options.size,
            ranks=job.ranks,
            over_footage=not output.keeps_alpha,
        )
        job.write(frames, output, like=guide, guide=guide)
