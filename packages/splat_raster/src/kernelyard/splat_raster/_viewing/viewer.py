"""A scene in a browser: the browser moves the camera, and our renderer draws each frame.

Importing this module imports viser.
"""

import math
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import viser
from torch import Tensor

from .._formats.transforms import as_rotations
from .._rendering.pictures import as_bytes, centre_of
from .._scene import Cameras, Gaussians
from .framing import unclipped
from .layers import Layers, depth_as_grey, nearest_depth
from .stage import DISTANCE, Stage

_MAX_SIDE = 2560  # pixels; a browser stretches the frame over a larger window
_JPEG_QUALITY = 90
_SLOW_SECONDS = 1 / 30  # after a frame that took longer, moving cameras get half the size
_REST_SECONDS = 0.15  # a camera that is still for so long gets its full size
_FRUSTUM_DEPTH = 0.03 * DISTANCE
_FRUSTUM_COLOUR = (255, 170, 0)


class _Request(NamedTuple):
    """All that a visitor's frame depends on."""

    wxyz: tuple[float, ...]
    position: tuple[float, ...]
    fov: float
    """Radians, from top to bottom."""
    width: int
    height: int
    layer: str

    def is_usable(self) -> bool:
        """A hidden window has no size."""
        is_finite = all(map(math.isfinite, (*self.wxyz, *self.position)))
        return is_finite and 0 < self.fov < math.pi and min(self.width, self.height) > 0


class _Sent(NamedTuple):
    request: _Request
    is_small: bool
    at: float
    is_stale: bool = False


def _frustums(cameras: Sequence[Cameras], stage: Stage) -> Tensor:
    """[8 C, 2, 3]: the ends of the edges of a small pyramid for each camera, on the stage."""
    edges = []
    for camera in cameras:
        width, height = camera.width, camera.height
        pixels = torch.tensor([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])
        rays = pixels.double() @ camera.Ks.double().inverse().T @ camera.viewmats[:3, :3].double()
        apex = stage.from_scene(centre_of(camera))
        corners = apex + _FRUSTUM_DEPTH * torch.nn.functional.normalize(rays) @ stage.axes.T
        edges += [torch.stack([corners, end], 1) for end in (apex.expand(4, 3), corners.roll(1, 0))]
    return torch.cat(edges)


class Viewer:
    """The page's controls, and its visitors' frames. Only `draw` touches the Gaussians.

    Args:
        name: shown in a text box, which takes no markup.
        cameras: a capture's, in the scene's coordinates.
    """

    def __init__(
        self,
        server: viser.ViserServer,
        stage: Stage,
        *,
        name: str,
        cameras: Sequence[Cameras],
        background: Sequence[float],
    ) -> None:
        self._server, self._stage, self._background = server, stage, background
        self.gui = server.gui
        self._sent: dict[int, _Sent] = {}
        self._is_slow = False
        self._woken = threading.Event()
        server.gui.add_text("Scene", name.encode(errors="replace").decode(), disabled=True)
        self._layer = server.gui.add_dropdown("Show", ["colour", "depth", "alpha"])
        self._layer.on_update(self._wake)
        if cameras:
            self._add_cameras(cameras)
        # viser imports its encoder at the first picture. A frame that paid for that would seem so
        # slow that a training run would show no other for seconds.
        server.gui.add_image(np.zeros((1, 1, 3), np.uint8), format="jpeg").remove()
        server.on_client_connect(self._greet)

    def wait(self) -> None:
        """Returns when there may be something to draw."""
        self._woken.wait(_REST_SECONDS)
        self._woken.clear()

    def forget_frames(self) -> None:
        """The scene has changed, so every visitor's frame is out of date."""
        self._sent = {number: sent._replace(is_stale=True) for number, sent in self._sent.items()}

    def draw(self, gaussians: Gaussians) -> None:
        """Sends a frame to each visitor whose last one is out of date, for its newest camera."""
        clients = self._server.get_clients()
        self._sent = {number: sent for number, sent in self._sent.items() if number in clients}
        for number, client in clients.items():
            request, last, start = (
                self._request_of(client),
                self._sent.get(number),
                time.monotonic(),
            )
            has_moved = last is None or last.request != request
            needs_detail = last and last.is_small and start - last.at >= _REST_SECONDS
            is_stale = last and last.is_stale
            if not request.is_usable() or not (has_moved or needs_detail or is_stale):
                continue
            is_small = has_moved and self._is_slow
            shrink = 2 if is_small else 1
            frame = self._frame(gaussians, request, shrink)
            client.scene.set_background_image(frame.numpy(), "jpeg", jpeg_quality=_JPEG_QUALITY)
            client.flush()  # or viser would hold it back for a sixtieth of a second
            self._sent[number] = _Sent(request, is_small, at=time.monotonic())
            # Small frames count too, or one slow frame would keep a moving camera's small for ever.
            self._is_slow = shrink**2 * (time.monotonic() - start) > _SLOW_SECONDS

    def _wake(self, _: object) -> None:
        self._woken.set()

    def _greet(self, client: viser.ClientHandle) -> None:
        client.camera.on_update(self._wake)
        self._woken.set()

    def _add_cameras(self, cameras: Sequence[Cameras]) -> None:
        lines = self._server.scene.add_line_segments(
            "/cameras",
            _frustums(cameras, self._stage).float().numpy(),
            _FRUSTUM_COLOUR,
            thickness=1.5,
            thickness_units="screen",
        )
        shown = self._server.gui.add_checkbox("Cameras", True)

        @shown.on_update
        def toggle(_: object) -> None:
            lines.visible = shown.value

    def _request_of(self, client: viser.ClientHandle) -> _Request:
        camera = client.camera
        return _Request(
            wxyz=tuple(camera.wxyz.tolist()),
            position=tuple(camera.position.tolist()),
            fov=camera.fov,
            width=camera.image_width,
            height=camera.image_height,
            layer=self._layer.value,
        )

    def _camera(self, request: _Request, shrink: int) -> Cameras:
        zoom = min(1, _MAX_SIDE / max(request.width, request.height)) / shrink
        width, height = (max(1, round(zoom * side)) for side in (request.width, request.height))
        focal = height / 2 / math.tan(request.fov / 2)
        intrinsics = torch.tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        rotation = as_rotations(torch.tensor([request.wxyz]))[0].T @ self._stage.axes
        viewmat = torch.eye(4)
        viewmat[:3, :3] = rotation
        viewmat[:3, 3] = -rotation @ self._stage.to_scene(torch.tensor(request.position))
        return unclipped(Cameras(viewmat, intrinsics, width, height), DISTANCE * self._stage.unit)

    def _frame(self, gaussians: Gaussians, request: _Request, shrink: int) -> Tensor:
        """[H, W, 3] uint8"""
        layers = Layers(
            depth=request.layer == "depth",
            alpha=request.layer == "alpha",
            background=self._background,
            inference=True,
        )
        frame = layers.draw(gaussians, self._camera(request, shrink))
        if layers.depth:
            frame = depth_as_grey(frame, white=nearest_depth(frame) or 1)
        return as_bytes(frame[..., -1:] if layers.alpha else frame).expand(-1, -1, 3).contiguous()
