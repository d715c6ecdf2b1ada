"""`kernelyard-splat eval`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._plugin import command_device
from .._runtime import require_apart, require_writable
from .captures import SceneCapture, add_record_options
from .options import add_antialiased, add_capture, add_common, add_json, add_scene, open_scene
from .report import report

SUMMARY = "score a scene on a capture's held-out views"
LESS_MEMORY = "a larger --downscale"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add_capture(parser)
    parser.add_argument("-o", "--output", type=Path, help="a picture of views beside renderings")
    add_common(parser)
    add_antialiased(parser)
    parser.add_argument(
        "--fit-colours", action="store_true", help="also score at each photograph's own exposure"
    )
    parser.add_argument(
        "--fit-poses",
        action="store_true",
        help="also score from poses that are fitted to the scene",
    )
    add_record_options(parser)
    add_json(parser)


def run(options: Namespace) -> None:
    from .._viewing import outputs

    if options.output:
        require_writable(options.output, outputs.PICTURE_ENDINGS)
    device = command_device(options.device)
    scene, _, scene_files = open_scene(options)
    gaussians = scene.gaussians().marked(antialiased=options.antialiased).to(device)
    source = SceneCapture(options)
    if options.output:
        require_apart(inputs=[*scene_files, *source.files], outputs=[options.output])
    capture, trained_on = source.load(with_new_pictures=False)
    report(
        gaussians,
        capture,
        trained_on=trained_on,
        comparison=options.output,
        fit_colors=options.fit_colours,
        fit_poses=options.fit_poses,
        as_json_with={"scene": str(options.scene)} if options.json else None,
    )
