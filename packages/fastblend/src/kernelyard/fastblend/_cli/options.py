"""The arguments that both subcommands take."""

from argparse import ArgumentParser
from pathlib import Path

from .._settings import DEFAULTS
from .._video.cuts import Cuts

CLIP_HELP = "a video, or a folder of numbered pictures"


def cuts(text: str) -> Cuts:
    """Reads --cuts. argparse puts this function's name in its message for a bad value."""
    if text == "detect":
        return "detect"
    if text == "none":
        return []
    return [int(number) for number in text.split(",")]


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
    add("--mask", type=Path, help="a picture or a clip, white where the frames may change")
    add("--cuts", type=cuts, default="detect", help="detect, none, or frames such as 40,95")
    add("--vote", choices=["sharp", "mean"], default=DEFAULTS.vote, help="mean is FastBlend's")
    add(
        "--patch-size",
        type=int,
        default=DEFAULTS.patch_size,
        metavar="N",
        help="odd; wider is smoother (%(default)s)",
    )
    add("--seed", type=int, default=DEFAULTS.seed)
    add("--fps", help="in place of the input's own; pictures get 30")
    add("--crf", type=int, default=16, choices=range(52), metavar="N", help="lower is finer (16)")
    add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    add("--quiet", action="store_true", help="show no progress bar")
