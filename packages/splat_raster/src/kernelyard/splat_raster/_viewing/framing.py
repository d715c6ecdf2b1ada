"""Fitting a given camera to another size of picture, and to a scene's unit."""

from .._captures.coordinates import NEAR_SHARE
from .._scene import Cameras

MAX_SIDE = 16384
MAX_FRAMES = 100_000
_FAR_MULTIPLE = 1e6


def resized(camera: Cameras, width: int, height: int) -> Cameras:
    """It shows all that the camera did, and more at two sides if the proportions differ."""
    zoom = min(width / camera.width, height / camera.height)
    intrinsics = camera.Ks.clone()
    intrinsics[:2] *= zoom
    margins = [width - zoom * camera.width, height - zoom * camera.height]
    intrinsics[:2, 2] += intrinsics.new_tensor(margins) / 2
    return camera._replace(Ks=intrinsics, width=width, height=height)


def unclipped(camera: Cameras, scene_size: float) -> Cameras:
    """Moves the near and far planes apart, if they would cut into a scene of this size."""
    return camera._replace(
        near=min(camera.near, NEAR_SHARE * scene_size),
        far=max(camera.far, _FAR_MULTIPLE * scene_size),
    )
