"""`kernelyard-splat convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._formats.files import load, save
from .._records.store import find_record, record_beside, save_with_record
from .._runtime import require_apart
from .options import SCENE_HELP, add_scene, require_writable_scene

SUMMARY = "write a scene in another format"
LESS_MEMORY = "a machine with more"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    parser.add_argument("output", type=Path, metavar="OUT", help=SCENE_HELP)


def run(options: Namespace) -> None:
    scene, output = options.scene, options.output
    require_writable_scene(output)
    require_apart(inputs=[scene], outputs=[output])
    gaussians = load(scene)
    if found := find_record(scene):
        require_apart(inputs=[scene, found.file], outputs=[output, record_beside(output)])
        save_with_record(output, gaussians, found.record)
    else:
        save(output, gaussians)
