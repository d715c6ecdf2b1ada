"""The command `kernelyard-fastblend`."""

import argparse
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from . import Settings, iter_deflicker, iter_interpolate
from ._plugin import choose_device
from ._runtime import Ranks, keep_freed_memory, launched, run_command

_NAME = "kernelyard-fastblend"
_CLIP = "a video, or a folder of numbered pictures"


def _cuts(text: str) -> Any:
    return text if text == "detect" else [] if text == "none" else list(map(int, text.split(",")))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description="Deflickers and restyles video.")
    commands = parser.add_subparsers(dest="command", required=True)
    steady = commands.add_parser("deflicker", help="steady a flickering video by its original")
    paint = commands.add_parser("interpolate", help="carry painted keyframes through a video")
    for command in (steady, paint):
        command.add_argument("guide", type=Path, metavar="GUIDE", help=f"the original: {_CLIP}")
    steady.add_argument("style", type=Path, metavar="STYLE", help=f"what flickers: {_CLIP}")
    steady.add_argument(
        "--mode", choices=["fast", "balanced", "accurate"], default="fast", type=str.lower
    )
    steady.add_argument(
        "--window", type=int, default=15, metavar="N", help="frames on each side (15)"
    )
    paint.add_argument(
        "keys", type=Path, metavar="KEYS",
        help="a picture or a folder of them, named as the guide's frames or numbered from 0",
    )  # fmt: skip
    for command in (steady, paint):
        add = command.add_argument
        add("-o", "--output", type=Path, required=True, metavar="OUT",
            help="a .mp4, .m4v, .mov, .mkv or .webm file, or a folder")  # fmt: skip
        add("--mask", type=Path, help="a picture or a clip, white where the frames may change")
        add("--cuts", type=_cuts, default="detect", help="detect, none, or frames such as 40,95")
        add("--vote", choices=["sharp", "mean"], default="sharp", help="mean is FastBlend's")
        add("--patch-size", type=int, default=5, metavar="N", help="odd; wider is smoother (5)")
        add("--seed", type=int, default=0)
        add("--fps", help="in place of the input's own; pictures get 30")
        add(
            "--crf",
            type=int,
            default=16,
            choices=range(52),
            metavar="N",
            help="lower is finer (16)",
        )
        add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
        add("--quiet", action="store_true", help="show no progress bar")
    return parser


def _run(options: argparse.Namespace, ranks: Ranks, device: torch.device) -> None:
    from tqdm import tqdm

    from ._media.clips import as_rate, in_step, open_clip
    from ._media.keys import read_keys
    from ._media.writing import writing

    keep_freed_memory()  # frames pass between threads by the gigabyte
    if device.type == "cuda":
        torch.set_num_threads(1)  # idle threads would spin on the cores that the codecs need
    settings = Settings(patch_size=options.patch_size, vote=options.vote, seed=options.seed)
    rate = None if options.fps is None else as_rate(options.fps)
    guide = open_clip(options.guide)
    like = open_clip(options.style) if options.command == "deflicker" else guide
    guide.resize_to(like)
    shared = {"cuts": options.cuts, "settings": settings, "device": device, "group": ranks.group}
    inputs = [guide]
    if options.mask:
        inputs.append(mask := open_clip(options.mask))
        mask.resize_to(like)
        shared["mask"] = next(iter(mask))[..., :1] if mask.count == 1 else mask
    if options.command == "deflicker":
        clips = in_step(guide, like)
        frames = iter_deflicker(*clips, mode=options.mode, window=options.window, **shared)
    else:
        if options.output.exists() and options.output.samefile(options.keys):
            raise ValueError(f"{options.output}: it is an input too; choose another output")
        frames = iter_interpolate(guide, read_keys(options.keys, guide), **shared)
    if ranks.rank:  # the first process writes
        deque(frames, 0)
        return
    total = min((clip.count for clip in (guide, like) if clip.count), default=None)
    with (
        writing(options.output, like, inputs, rate, options.crf) as write,
        tqdm(frames, total=total, unit="frame", disable=options.quiet or None) as progress,
    ):
        for frame in progress:
            write(frame)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)

    def job() -> None:
        with launched(choose_device(options.device)) as (ranks, device):
            _run(options, ranks, device)

    return run_command(_NAME, job, extra="video", less_memory="a smaller --window, or --device cpu")


if __name__ == "__main__":
    sys.exit(main())
