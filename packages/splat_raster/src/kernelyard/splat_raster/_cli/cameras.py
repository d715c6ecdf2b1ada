"""Where the commands that show a scene put the camera."""

from argparse import Namespace
from collections.abc import Sequence

from .._captures.capture import View
from .._captures.endings import ORBIT_ENDING
from .._formats.marks import Marks
from .._rendering.pictures import camera_for
from .._scene import Cameras, Gaussians
from .._viewing.orbit import Orbit, along_cameras, around_scene
from .options import beside


def cameras_of(views: Sequence[View], gaussians: Gaussians) -> list[Cameras]:
    return [camera_for(gaussians, view.camera, view.origin) for view in views]


def choose_orbit(
    options: Namespace, gaussians: Gaussians, marks: Marks, cameras: Sequence[Cameras] = ()
) -> Orbit:
    """By `--up`, or else the capture's cameras, the orbit that training saved, or the scene."""
    if options.up:
        return around_scene(gaussians, options.up)
    if cameras:
        return along_cameras(gaussians, cameras)
    saved = beside(options.scene, ORBIT_ENDING)
    return Orbit.load(saved) if saved.is_file() else around_scene(gaussians, marks.up)
