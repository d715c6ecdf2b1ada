"""The server that `view` and `train --view` start."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .._arguments import as_colour
from .._runtime import as_int
from .._scene import Cameras
from .._viewing.orbit import Orbit
from .._viewing.stage import Stage
from .options import require_viser

if TYPE_CHECKING:
    from .._viewing.viewer import Viewer

_MAX_PORT = 65535


def add_server_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", help="an address to listen on, for other machines; by default only this one's")
    add("--port", type=int, metavar="N", help="to listen on (8080, or the next that is free)")


def check_server_options(options: Namespace) -> None:
    """Refuses a server that cannot start, before any long work."""
    require_viser()
    from .._viewing.server import LOOPBACK, require_address

    if options.port is not None:
        as_int("--port", options.port, 0, _MAX_PORT)
    require_address(options.host or LOOPBACK, options.port)


@contextmanager
def viewing(
    options: Namespace, orbit: Orbit, *, name: str, cameras: Sequence[Cameras]
) -> Iterator[tuple["Viewer", str]]:
    """Yields a viewer, and the address to open."""
    from .._viewing.server import LOOPBACK, serving
    from .._viewing.viewer import Viewer

    host, background = options.host or LOOPBACK, as_colour(options.background)
    with serving(orbit, host=host, port=options.port) as server:
        stage = Stage.around(orbit)
        viewer = Viewer(server, stage, name=name, cameras=cameras, background=background)
        yield viewer, f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"
