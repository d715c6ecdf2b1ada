"""A visitor of the viewer that speaks viser's protocol, in place of a browser."""

import importlib.metadata
import math
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

LOOPBACK = "127.0.0.1"
WIDTH, HEIGHT = 1280, 720
_DISTANCE = 10.0  # of the viewer's first camera from its subject, in the page's coordinates
_TURN = 0.02  # radians around the subject, from one request to the next
_PATIENCE = 300  # seconds


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def _connect(port: int) -> Any:
    """Waits for the server to start."""
    client = importlib.import_module("websockets.sync.client")
    protocol = f"viser-v{importlib.metadata.version('viser')}"
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            own = socket.create_connection((LOOPBACK, port))  # so that no proxy is asked
            address = f"ws://{LOOPBACK}:{port}"
            return client.connect(address, sock=own, subprotocols=[protocol], max_size=None)
        time.sleep(0.02)
    raise TimeoutError(f"no viewer started at port {port}")


def _camera(angle: float) -> dict[str, object]:
    """Level, and facing the subject from so far around the page's z axis."""
    cos, sin = math.cos(angle / 2) / math.sqrt(2), math.sin(angle / 2) / math.sqrt(2)
    return {
        "type": "ViewerCameraMessage",
        "wxyz": (cos, -cos, -sin, sin),
        "position": (_DISTANCE * math.sin(angle), -_DISTANCE * math.cos(angle), 0.0),
        "fov": math.radians(50),
        "near": 0.01,
        "far": 1000.0,
        "image_width": WIDTH,
        "image_height": HEIGHT,
        "look_at": (0.0, 0.0, 0.0),
        "up_direction": (0.0, 0.0, 1.0),
    }


def frames(port: int) -> Iterator[tuple[float, bytes]]:
    """Circles the subject, moving as soon as a frame has come, until the server stops.

    Yields the seconds from each move to its frame, and the frame's JPEG.
    """
    msgpack, zstandard = map(importlib.import_module, ["msgspec.msgpack", "zstandard"])
    closed = importlib.import_module("websockets.exceptions").ConnectionClosed

    def frame_in(packet: bytes) -> bytes | None:
        packed_size = int.from_bytes(packet[8:16], "little")
        messages = msgpack.decode(zstandard.decompress(packet[16 : 16 + packed_size]))["messages"]
        return next((each["rgb_data"] for each in messages if each.get("rgb_data")), None)

    with _connect(port) as connection, suppress(closed):
        for number in count():
            start = time.perf_counter()
            connection.send(msgpack.encode(_camera(number * _TURN)))
            while not (frame := frame_in(connection.recv(_PATIENCE))):
                pass
            yield time.perf_counter() - start, frame
