"""The arguments that both subcommands take."""

import re
from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from .._settings import DEFAULTS, as_weight
from .._video.cuts import Cuts

CLIP_HELP = "a video, or a folder of numbered pictures"


def cuts(text: str) -> Cuts:
    """Reads --cuts. argparse puts this function's name in its message for a bad value."""
    if text == "detect":
        return "detect"
    if text == "none":
        return []
    return [int(number) for number in text.split(",")]


def weighted_clip(text: str) -> tuple[Path, float]:
    """Reads CLIP or CLIP:WEIGHT. A file whose own name ends in a colon and a number stays whole."""
    name, _, weight = text.rpartition(":")
    if name and re.fullmatch(r"-?[0-9]*\.?[0-9]+", weight) and not Path(text).exists():
        return Path(name), as_weight("--guide", float(weight))
    return Path(text), 1.0


def add_guide(parser: ArgumentParser) -> None:
    parser.add_argument("guide", type=Path, metavar="GUIDE", help=f"the original: {CLIP_HELP}")


def add_shared_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="a .mp4, .m4v, .mov, .mkv or .webm file, or a folder",
    )
    add("--overwrite", action="store_true", help="let frames replace files that are not ours")
    add("--mask", type=Path, help="a picture or a clip, white or opaque where frames may change")
    add("--mask-as-alpha", action="store_true", help="make the output clear outside the mask")
    add(
        "--guide",
        dest="extra_guides",
        type=weighted_clip,
        action="append",
        default=[],
        metavar="CLIP[:WEIGHT]",
        help="a further guide, such as depth or edges; GUIDE has the weight 1",
    )
    add(
        "--cuts",
        type=cuts,
        default="detect",
        help="where scenes start: detect, none, or frames such as 40,95",
    )
    add(
        "--vote",
        choices=["sharp", "mean"],
        default=DEFAULTS.vote,
        help="sharp keeps detail, and mean is FastBlend's (%(default)s)",
    )
    add(
        "--patch-size",
        type=int,
        default=DEFAULTS.patch_size,
        metavar="N",
        help="odd; wider is smoother (%(default)s)",
    )
    add(
        "--temporal-weight",
        type=float,
        default=DEFAULTS.temporal_weight,
        metavar="W",
        help="how much paint holds to the frame before; 0 is not at all (%(default)s)",
    )
    add(
        "--level-exposure",
        action=BooleanOptionalAction,
        default=True,
        help="compare frames at one exposure",
    )
    add(
        "--premultiply",
        action=BooleanOptionalAction,
        default=True,
        help="weight colours by their alpha",
    )
    add("--seed", type=int, default=DEFAULTS.seed, help="of the random search (%(default)s)")
    add("--fps", help="in place of the input's own; pictures get 30")
    add(
        "--format",
        type=str.lower,
        choices=["png", "tiff", "exr", "dpx", "h264", "hevc", "vp9", "prores", "ffv1"],
        help="of a folder's pictures, or a video's codec; by default it suits the input",
    )
    add(
        "--bits", type=int, choices=[8, 10, 12, 16, 32], help="in a channel; by default the input's"
    )
    add("--crf", type=int, default=16, choices=range(52), metavar="N", help="lower is finer (16)")
    add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    add("--quiet", action="store_true", help="show no progress bar")
