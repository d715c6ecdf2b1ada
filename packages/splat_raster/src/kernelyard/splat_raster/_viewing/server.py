"""The viser server that a browser connects to. Importing this module imports viser."""

import io
import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch
import viser

from .orbit import Orbit
from .stage import DISTANCE, Stage

LOOPBACK = "127.0.0.1"
_FAR = 1000 * DISTANCE
_USUAL_PORT = 8080


class _ServerWithoutRelay(viser.ViserServer):
    """Hiding the button is not enough, since any page that connects can ask for a public link."""

    def request_share_url(self, verbose: bool = True) -> None:
        return None


def require_address(host: str, port: int | None) -> None:
    """viser would wait for ever on a host that it cannot bind."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port or 0), family=family).close()
    except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"--host, --port: cannot listen on {host}: {reason}") from None


@contextmanager
def serving(orbit: Orbit, *, host: str, port: int | None) -> Iterator[viser.ViserServer]:
    """Yields a server whose visitors start where the orbit does.

    Args:
        port: 0 for any, or None for the usual one or the next that is free.
    """
    require_address(host, port)
    with redirect_stdout(io.StringIO()):  # its banner
        server = _ServerWithoutRelay(host, _USUAL_PORT if port is None else port, verbose=False)
    try:
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        eye = Stage.around(orbit).from_scene(torch.tensor(orbit.eye, dtype=torch.float64))
        camera = server.initial_camera
        camera.position, camera.look_at = eye.numpy(), (0, 0, 0)
        camera.fov, camera.far = math.radians(orbit.fov), _FAR
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()
