"""`kernelyard-splat convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._formats.files import load, save
from .options import SCENE_HELP, add_scene, require_writable_scene

SUMMARY = "write a scene in another format"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    parser.add_argument("output", type=Path, metavar="OUT", help=SCENE_HELP)


def run(options: Namespace) -> None:
    require_writable_scene(options.output)
    if options.output.exists() and options.output.samefile(options.scene):
        raise ValueError(f"{options.output}: it is the input too; choose another output")
    save(options.output, load(options.scene))
