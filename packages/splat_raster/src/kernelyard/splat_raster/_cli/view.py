"""`kernelyard-splat view`."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from .._arguments import as_colour
from .._plugin import command_device
from .._runtime import as_int
from .cameras import cameras_of, choose_orbit
from .captures import SceneCapture, add_record_options
from .options import (
    CAPTURE_HELP,
    add_antialiased,
    add_common,
    add_scene,
    add_up,
    open_scene,
    require_viser,
)

SUMMARY = "look at a scene in a browser"
LESS_MEMORY = "a smaller window, or a larger --downscale"
_MAX_PORT = 65535


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add = parser.add_argument
    add("--capture", type=Path, help=f"whose cameras to show: {CAPTURE_HELP}")
    add("--host", help="an address to listen on, for other machines; by default only this one's")
    add("--port", type=int, metavar="N", help="(8080, or the next that is free)")
    add_up(parser)
    add_common(parser)
    add_antialiased(parser)
    add_record_options(parser)


def run(options: Namespace) -> None:
    require_viser()
    from .._viewing.stage import LOOPBACK, Stage, serving
    from .._viewing.viewer import Viewer

    host = options.host or LOOPBACK
    port = None if options.port is None else as_int("--port", options.port, 0, _MAX_PORT)
    background = as_colour(options.background)
    device = command_device(options.device)
    scene = open_scene(options).scene
    gaussians = scene.gaussians().marked(antialiased=options.antialiased).to(device)
    cameras = []
    if options.capture:
        capture, _ = SceneCapture(options).load(with_new_pictures=False)
        cameras = cameras_of([*capture.train, *capture.test], gaussians)
        del capture  # its pictures are not shown
    orbit = choose_orbit(options, gaussians, scene.marks, cameras)

    # Ctrl-C is how a viewer ends, and no failure.
    with suppress(KeyboardInterrupt), serving(orbit, host=host, port=port) as server:
        viewer = Viewer(
            server,
            Stage.around(orbit),
            name=options.scene.name,
            cameras=cameras,
            background=background,
        )
        address = f"[{host}]" if ":" in host else host
        print(f"open http://{address}:{server.get_port()} in a browser; Ctrl-C stops", flush=True)
        while True:
            viewer.wait()
            viewer.draw(gaussians)
