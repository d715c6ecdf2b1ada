"""The frame that a run trains in, which makes it independent of a capture's origin and unit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.capture import View
from .._captures.coordinates import USUAL_NEAR
from .._rendering.pictures import centre_of, measured_from
from .._scene import NO_ORIGIN, Cameras, Gaussians, Origin, as_origin, moved

_EXTENT_MARGIN = 1.1
# In usual reaches: see `_usual_reach`.
_OUTLYING = 5  # a camera that is further out does not count towards the extent
_STRAY = 25  # and one that is further out than this is not trained on
_LEAST_CAMERAS = 4  # fewer cannot outvote one of them
_POINTS_DISTANCE = 4  # in extents: how far off the points are taken to be, if nothing else tells
_IN_ONE_PLACE = 1e-3  # cameras that reach under this share of the points' distance give no length

_USUAL_EXTENTS = 0.25, 64  # those that the renderer's near plane and MCMC's noise were made for
_TYPICAL_EXTENT = 4
# In extents from zero. Beyond the first, float32 rounds away the last steps of the means. Beyond
# the second, it cannot hold the finished scene either.
_FAR_FOR_TRAINING = 8
_FAR_FOR_FLOAT32 = 2000


class Frame(NamedTuple):
    """Where a run measures from, and by what length. It has the capture's axes and unit."""

    extent: float
    """About how far the cameras reach from their centre."""
    unit: float = 1.0
    """A power of two that brings an unusual extent to a typical one, or else 1."""
    origin: Origin = NO_ORIGIN
    """The point of the capture's world that the trained means are measured from."""
    scene_origin: Origin = NO_ORIGIN
    """The one that the scene is measured from, as users get it."""
    strays: tuple[int, ...] = ()
    """The numbers of the views that are left out."""

    def views(self, views: Sequence[View]) -> list[View]:
        """The views that are trained on, with float32 cameras in this frame."""
        kept = [view for number, view in enumerate(views) if number not in self.strays]
        return [view._replace(camera=self._camera(view), origin=self.origin) for view in kept]

    def _camera(self, view: View) -> Cameras:
        camera = measured_from(view.camera, old=view.origin, new=self.origin)
        if self.unit < 1 and camera.near == USUAL_NEAR:
            return camera._replace(near=USUAL_NEAR * self.unit)
        return camera

    def scene(self, trained: Gaussians) -> Gaussians:
        """The trained Gaussians as users get them."""
        means = moved(trained.means, old=self.origin, new=self.scene_origin)
        return trained._replace(means=means).marked(origin=self.scene_origin)


def eyes_of(views: Sequence[View]) -> Tensor:
    """Where the cameras stand, as [V, 3] on the CPU."""
    return torch.stack([centre_of(view.camera.to("cpu")) for view in views])


def _reach(eyes: Tensor) -> float:
    return _EXTENT_MARGIN * float((eyes - eyes.mean(0)).norm(dim=1).max())


def frame_of_format_1(views: Sequence[View]) -> Frame:
    """The frame in which checkpoints of format 1 were trained: the capture's, whatever it is."""
    return Frame(extent=_reach(eyes_of(Frame(extent=1).views(views))) or 1.0)


def _usual_reach(distances: Tensor, points_distance: float) -> float:
    """How far most cameras stand from their middle, or infinity if there is no telling."""
    most = float(distances.quantile(0.75, interpolation="lower"))
    reach = max(most, points_distance / _POINTS_DISTANCE)
    return reach if reach and len(distances) >= _LEAST_CAMERAS else math.inf


def _exact_eyes(views: Sequence[View], origin: Origin) -> Tensor:
    """As `eyes_of`, in float64 and from one origin."""
    viewmats = torch.stack([view.camera.viewmats.cpu().double() for view in views])
    # Far from zero, the transpose of a rounded rotation is not near enough to its inverse.
    eyes = -(viewmats[:, :3, :3].pinverse() @ viewmats[:, :3, 3:])[..., 0]
    return eyes + (eyes.new_tensor([view.origin for view in views]) - eyes.new_tensor(origin))


def frame_of(views: Sequence[View], points: Tensor) -> Frame:
    """A tidy capture keeps its own frame. `points` are finite, and in the first view's frame."""
    own_origin = views[0].origin
    eyes = _exact_eyes(views, own_origin)
    middle = eyes.median(0).values
    distances = (eyes - middle).norm(dim=1)
    points_distance = float((points - middle).norm(dim=1).median()) if len(points) else 0.0
    reach = _usual_reach(distances, points_distance)
    strays = tuple((distances > _STRAY * reach).nonzero()[:, 0].tolist())
    usual = distances <= _OUTLYING * reach

    extent = _reach(eyes[usual])
    rounding = 4 * torch.finfo(views[0].camera.viewmats.dtype).eps * float(middle.norm())
    if in_one_place := extent <= max(_IN_ONE_PLACE * points_distance, rounding):
        extent = points_distance / _POINTS_DISTANCE or 1.0

    offset = float(middle.norm()) / extent
    centred = as_origin((middle + middle.new_tensor(own_origin)).tolist())
    is_usual = _USUAL_EXTENTS[0] <= extent <= _USUAL_EXTENTS[1]
    frame = Frame(
        extent=extent,
        unit=1.0 if is_usual else 2.0 ** round(math.log2(extent / _TYPICAL_EXTENT)),
        origin=centred if offset > _FAR_FOR_TRAINING else own_origin,
        scene_origin=centred if offset > _FAR_FOR_FLOAT32 else own_origin,
        strays=strays,
    )
    if in_one_place:
        return frame
    # The extent is measured again in float32, so that a tidy capture gets format 1's to the bit.
    usual_views = [view for view, is_kept in zip(views, usual, strict=True) if is_kept]
    return frame._replace(extent=_reach(eyes_of(frame._replace(strays=()).views(usual_views))))
