"""`kernelyard-splat convert`."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from .._captures.digests import sha256_of
from .._formats.stored import Stored
from .._records.store import find_record, record_beside, save_with_record
from .._runtime import replacing, require_apart, require_writable, uninterrupted
from .cameras import choose_orbit
from .options import (
    OUTPUT_HELP,
    add_scene,
    add_up,
    open_scene,
    require_viser,
    require_writable_scene,
)
from .trimming import add_trimming_options, check_trimming_options, trimmed

SUMMARY = "write a scene in another format, or a part of it"
LESS_MEMORY = "a machine with more"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add = parser.add_argument
    add("output", type=Path, metavar="OUT", help=OUTPUT_HELP)
    add("--spz-version", type=int, choices=[3, 4], default=3, help="of OUT (%(default)s)")
    add_trimming_options(parser)
    add_up(parser)


def _write_scene(options: Namespace, scene: Stored, inputs: list[Path]) -> None:
    """Any record of the scene's training goes with it."""
    from .._formats.kinds import is_several_files, write_scene

    output = options.output
    write = partial(write_scene, scene=scene, spz_version=options.spz_version)
    outputs = [output]
    if is_several_files(output):
        outputs += output.parent.glob("*.webp")
    if found := find_record(options.scene):
        inputs, outputs = [*inputs, found.file], [*outputs, record_beside(output)]
    require_apart(inputs=inputs, outputs=outputs)

    if not found:
        write(output)
    elif is_several_files(output):
        with uninterrupted(), replacing(record_beside(output)) as unfinished:
            write(output)
            unfinished.write_text(found.record.as_json(sha256_of(output)))
    else:
        save_with_record(output, write, found.record)


def run(options: Namespace) -> None:
    output = options.output
    check_trimming_options(options)
    if is_page := output.suffix.lower() == ".html":
        require_viser()
        require_writable(output)
    elif options.up:
        raise ValueError("--up: it frames an .html page; other outputs keep the scene's axes")
    else:
        require_writable_scene(output, may_be_several_files=True)
    require_apart(inputs=[options.scene], outputs=[output])
    scene, _, inputs = open_scene(options)
    count = len(scene.means)
    scene = trimmed(scene, options)
    if is_page:
        from .._viewing.page import save_page, without_harmonics

        require_apart(inputs=inputs, outputs=[output])
        scene = without_harmonics(scene)
        save_page(output, scene, choose_orbit(options, scene.gaussians(), scene.marks))
    else:
        _write_scene(options, scene, inputs)
    if len(scene.means) < count:
        print(f"{output}: kept {len(scene.means):,} of {count:,} Gaussians")
