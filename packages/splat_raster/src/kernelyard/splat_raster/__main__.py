"""The command `kernelyard-splat`: its arguments."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ._runtime import keep_freed_memory, run_command

_NAME = "kernelyard-splat"
_SCENE = "a .ply, .compressed.ply, .splat or .spz file"
_CAPTURE = "a COLMAP project, a transforms.json or its folder, or a folder of photographs"
_MAX_SIDE = 16384


def colour(text: str) -> tuple[float, ...]:
    named = {"black": "0,0,0", "white": "1,1,1"}
    return tuple(map(float, named.get(text.lower(), text).split(",")))


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    if not 0 < min(width, height) <= max(width, height) <= _MAX_SIDE:
        raise argparse.ArgumentTypeError(f"each side must be from 1 to {_MAX_SIDE}")
    return width, height


def axis(text: str) -> list[float]:
    if not (parts := re.fullmatch("([+-]?)([xyz])", text.lower())):
        raise ValueError
    return [float(f"{parts[1]}1") * (name == parts[2]) for name in "xyz"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description="Trains and renders Gaussian splats.")
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="fit a scene to photographs")
    render = commands.add_parser("render", help="draw a picture, a capture's views or an orbit")
    score = commands.add_parser("eval", help="score a scene on a capture's held-out views")
    convert = commands.add_parser("convert", help="write a scene in another format")
    for command in (render, score, convert):
        command.add_argument("scene", type=Path, metavar="SCENE", help=_SCENE)
    for command in (train, score):
        command.add_argument("capture", type=Path, metavar="CAPTURE", help=_CAPTURE)
    convert.add_argument("output", type=Path, metavar="OUT", help=_SCENE)

    add = train.add_argument
    add("-o", "--output", type=Path, required=True, metavar="SCENE", help=_SCENE)
    add("--steps", type=int, default=30_000, metavar="N", help="(30000)")
    add("--strategy", choices=["default", "mcmc"], default="default", type=str.lower)
    add("--max-gaussians", type=int, metavar="N", help="(none; a million for mcmc)")
    add("--sh-degree", type=int, default=3, metavar="N", help="0 to 4 (3)")
    add("--batch", type=int, metavar="N", help="views a step (one for each process)")
    add("--seed", type=int, default=0)
    add("--checkpoint-seconds", type=float, default=60, metavar="S", help="(60)")
    add("--deterministic", action="store_true", help="repeat to the bit on a GPU too; slower")

    add = render.add_argument
    kinds = "a picture, a video of an orbit, or a folder of the capture's views or the orbit's"
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=kinds)
    add("--capture", type=Path, help=f"whose cameras to use: {_CAPTURE}")
    add("--size", type=size, metavar="WxH", help="(1280 on the longer side)")
    add("--frames", type=int, default=120, metavar="N", help="of an orbit (120)")
    add("--turn", type=float, default=0, metavar="DEGREES", help="where on the orbit a picture is")
    add("--up", type=axis, help="frame the scene anew, with this axis up: such as z, or --up=-y")
    score.add_argument("-o", "--output", type=Path, help="a picture of views beside renderings")

    for command in (train, render, score):
        add = command.add_argument
        add("--downscale", type=float, metavar="N", help="of the photographs (to 1600 pixels)")
        add(
            "--holdout",
            type=int,
            default=8,
            metavar="N",
            help="every Nth is a test; 0 for none (8)",
        )
        add("--background", type=colour, default=(0, 0, 0), help="black, white, or R,G,B in 0..1")
        add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
        add("--quiet", action="store_true", help="show no progress bar")
        if command is not train:
            add("--antialiased", action="store_true", help="for scenes that were trained so")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)

    def job() -> None:
        from . import _commands

        keep_freed_memory()
        getattr(_commands, f"run_{options.command}")(options)

    return run_command(_NAME, job, extra="train", less_memory="--downscale or --max-gaussians")


if __name__ == "__main__":
    sys.exit(main())
