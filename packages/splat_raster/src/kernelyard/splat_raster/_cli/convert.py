"""`kernelyard-splat convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._formats.axes import SPZ_AXES
from .._formats.files import Export, save
from .._records.store import find_record, record_beside, save_with_record
from .._runtime import require_apart
from .options import SCENE_HELP, add_scene, require_writable_scene

SUMMARY = "write a scene in another format"
LESS_MEMORY = "a machine with more"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    parser.add_argument("output", type=Path, metavar="OUT", help=SCENE_HELP)
    add = parser.add_argument
    add(
        "--spz-axes",
        choices=list(SPZ_AXES),
        type=str.lower,
        metavar="AXES",
        help="of a SCENE that does not say: rub (right, up, back) by default, or a PLY's rdf",
    )
    add("--spz-version", type=int, choices=[3, 4], default=3, help="of OUT (%(default)s)")


def run(options: Namespace) -> None:
    from .._formats.kinds import read_scene

    scene, output = options.scene, options.output
    require_writable_scene(output)
    require_apart(inputs=[scene], outputs=[output])
    stored = read_scene(scene, spz_axes=options.spz_axes).scene
    gaussians = Export.of(stored, spz_version=options.spz_version)
    if found := find_record(scene):
        require_apart(inputs=[scene, found.file], outputs=[output, record_beside(output)])
        save_with_record(output, gaussians, found.record)
    else:
        save(output, gaussians)
