"""`kernelyard-splat view`."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from .._arguments import as_colour
from .._plugin import command_device
from .cameras import cameras_of, choose_orbit
from .captures import SceneCapture, add_record_options
from .options import (
    CAPTURE_HELP,
    add_antialiased,
    add_common,
    add_scene,
    add_up,
    open_scene,
)
from .serving import add_server_options, check_server_options, viewing

SUMMARY = "look at a scene in a browser"
LESS_MEMORY = "a smaller window, or a larger --downscale"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add = parser.add_argument
    add("--capture", type=Path, help=f"whose cameras to show: {CAPTURE_HELP}")
    add_server_options(parser)
    add_up(parser)
    add_common(parser)
    add_antialiased(parser)
    add_record_options(parser)


def run(options: Namespace) -> None:
    check_server_options(options)
    as_colour(options.background)
    device = command_device(options.device)
    scene = open_scene(options).scene
    gaussians = scene.gaussians().marked(antialiased=options.antialiased).to(device)
    cameras = []
    if options.capture:
        capture, _ = SceneCapture(options).load(with_new_pictures=False)
        cameras = cameras_of([*capture.train, *capture.test], gaussians)
        del capture  # its pictures are not shown
    orbit = choose_orbit(options, gaussians, scene.marks, cameras)

    page = viewing(options, orbit, name=options.scene.name, cameras=cameras)
    with suppress(KeyboardInterrupt), page as (viewer, address):  # Ctrl-C is how a viewer ends
        print(f"open {address} in a browser; Ctrl-C stops", flush=True)
        while True:
            viewer.wait()
            viewer.draw(gaussians)
