"""Orbits: paths for a camera that shows a scene, fitted to the scene or to its photographs."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._rendering.pictures import centre_of, picture
from .._runtime import replacing
from .._scene import Cameras, Gaussians
from .framing import unclipped

_FORMAT = 1  # of NAME.orbit.json
_MAX_FILE_BYTES = 2**16
_TINY = 1e-300  # torch's own least length is too long for a scene in small units
_USUAL_FOV = 50.0  # degrees
_SAMPLED_POINTS = 100_000  # a larger scene is thinned to about this many
_FLOATER_DISTANCE = 6  # in median distances from the scene's middle
_MOST_GUESSES = 32  # cameras that are asked where the subject is
_STARTS = 8  # the places around a scene that are tried for the first frame
_PREVIEW_SIDE = 128  # pixels, of the pictures that those places are judged by
_WIDEST_FISHEYE_FOV = 90.0  # degrees, of the pinhole that stands in for one
_STEEPEST_LOOK_UP = math.radians(20)  # that a capture keeps to on average

# The search for a ground, by RANSAC.
_GROUND_TRIALS = 500
_GROUND_POINTS = 4000  # that each trial is scored on
_GROUND_THICKNESS = 0.05  # in units of the scene's size
_GROUND_MIN_SHARE = 0.3  # of the points
_GROUND_MIN_UPRIGHTNESS = 0.3  # the cosine between its normal and the y axis


class Orbit(NamedTuple):
    """A camera that looks at `target` from `eye`, and circles the line along `up` through it.

    Below a full circle it swings half of `sweep` to each side of `eye`.
    """

    eye: list[float]
    target: list[float]
    up: list[float]
    sweep: float  # degrees
    fov: float  # degrees, across the picture's shorter side
    aspect: float  # width over height

    def camera(self, phase: float, width: int, height: int) -> Cameras:
        """The camera at a phase from 0 to 1 of one loop, which ends where it began."""
        swing = self.sweep / 2 / 360  # in turns
        turns = phase if self.sweep >= 360 else swing * math.sin(2 * math.pi * phase)
        eye, target, up = torch.tensor([self.eye, self.target, self.up], dtype=torch.float64)
        eye = target + _turned(eye - target, normalize(up, dim=0), 2 * math.pi * turns)
        focal = min(width, height) / (2 * math.tan(math.radians(self.fov) / 2))
        camera = Cameras.look_at(eye, target, focal, width, height, down=-up)
        distance = float((eye - target).norm())
        return unclipped(camera, distance)._replace(near=0.05 * distance)

    def save(self, path: Path) -> None:
        text = json.dumps({"format": _FORMAT, **self._asdict()}, indent=1)
        with replacing(path) as unfinished:
            unfinished.write_text(text + "\n")

    @classmethod
    def load(cls, path: Path) -> "Orbit":
        try:
            with path.open("rb") as file:
                given = json.loads(file.read(_MAX_FILE_BYTES))
            points = torch.tensor([given["eye"], given["target"], given["up"]], dtype=torch.float64)
            sweep, fov, aspect = (float(given[name]) for name in ("sweep", "fov", "aspect"))
            usable = points.shape == (3, 3) and 0 <= sweep <= 360 and 0.01 < fov < 180
            if usable and 0.01 <= aspect <= 100:
                eye, target, up = points.tolist()
                orbit = cls(eye, target, up, sweep, fov, aspect)
                orbit.camera(0, 1, 1)  # raises if the three points give no camera
                return orbit
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            pass
        raise ValueError(f"{path}: expected JSON with a usable {', '.join(cls._fields)}")


def _turned(vector: Tensor, axis: Tensor, angle: float) -> Tensor:
    """Rotates a vector about a unit axis, by radians."""
    along = axis * vector.dot(axis)
    return along + (vector - along) * math.cos(angle) + axis.cross(vector, 0) * math.sin(angle)


def _solid_points(gaussians: Gaussians) -> Tensor:
    """A sample of the finite centres of the more opaque half of the Gaussians; at least one."""
    step = max(1, len(gaussians.means) // _SAMPLED_POINTS)
    points = gaussians.means[::step].detach().cpu().double()
    if gaussians.opacities is not None and len(points):
        opacities = gaussians.opacities[::step].detach().cpu()
        points = points[opacities >= opacities.nanmedian()]
    points = points[points.isfinite().all(1)]
    return points if len(points) else torch.zeros(1, 3, dtype=torch.float64)


def size_of_scene(gaussians: Gaussians) -> float:
    """How far its Gaussians usually lie from its middle; 1 if nothing tells."""
    points = _solid_points(gaussians)
    return float((points - points.median(0).values).norm(dim=1).median()) or 1.0


def _across(up: Tensor) -> Tensor:
    """[2, 3]: two level unit vectors, the second a quarter turn about `up` from the first."""
    first = normalize(up.cross(torch.eye(3, dtype=up.dtype)[up.abs().argmin()], 0), dim=0)
    return torch.stack([first, up.cross(first, 0)])


def _ground_normal(points: Tensor, size: float) -> Tensor | None:
    """The normal of a plane that holds many of the points and faces roughly up, if there is one."""
    picks = torch.randint(
        len(points), (3, _GROUND_TRIALS), generator=torch.Generator().manual_seed(0)
    )
    first, second, third = points[picks]
    normals = normalize((second - first).cross(third - first, 1), dim=1, eps=_TINY)
    sample = points[:: 1 + len(points) // _GROUND_POINTS]
    near = (sample @ normals.T - (first * normals).sum(1)).abs() < _GROUND_THICKNESS * size
    upright = normals[:, 1].abs() > _GROUND_MIN_UPRIGHTNESS
    shares = near.double().mean(0).where(upright, 0)
    if shares.max() < _GROUND_MIN_SHARE:
        return None
    plane = sample[near[:, shares.argmax()]]
    normal = torch.linalg.eigh(plane.T.cov(correction=0)).eigenvectors[:, 0]  # of least spread
    return normal if normal[1] < 0 else -normal


def around_scene(gaussians: Gaussians, up: Sequence[float] | None) -> Orbit:
    """A full circle that frames the Gaussians, and starts where there is most to see.

    Far background and floaters do not count. Structure from motion leaves -y only roughly up, so
    without `up`, the scene's ground sets the axis if it has one.
    """
    points = _solid_points(gaussians)
    distances = (points - points.median(0).values).norm(dim=1)
    points = points[distances <= _FLOATER_DISTANCE * distances.median()]
    ground = None if up else _ground_normal(points, float(distances.median()))
    # `shown` is the share of the points to frame, and `rise` the slope of the line of sight.
    if ground is None:  # an object, which is shown whole
        axis = normalize(torch.tensor(up or [0, -1, 0]).double(), dim=0)
        shown, rise = 0.995, 0.3
    else:  # a ground runs on past its subject, so the camera goes nearer and higher
        axis = ground
        shown, rise = 0.5, 0.8
    target = points.quantile(points.new_tensor([1 - shown, shown]), 0).mean(0)
    radius = float((points - target).norm(dim=1).quantile(shown)) or 1.0
    distance = 1.05 * radius / math.sin(math.radians(_USUAL_FOV) / 2)

    def starting_at(angle: float) -> Orbit:
        level = _turned(_across(axis)[0], axis, angle)
        eye = target + distance * normalize(level + rise * axis, dim=0)
        return Orbit(
            eye.tolist(), target.tolist(), axis.tolist(), sweep=360, fov=_USUAL_FOV, aspect=16 / 9
        )

    def detail(orbit: Orbit) -> float:
        """The total variation of the orbit's first frame."""
        image = picture(gaussians, orbit.camera(0, _PREVIEW_SIDE, _PREVIEW_SIDE), (0, 0, 0))
        return sum(float(image.diff(dim=along).abs().sum()) for along in (0, 1))

    return max((starting_at(math.tau * n / _STARTS) for n in range(_STARTS)), key=detail)


def _spread(axes: Tensor) -> Tensor:
    """The mean squares of unit vectors [C, 3] along their principal directions, least first."""
    return torch.linalg.eigvalsh(axes.T @ axes / len(axes))


def _lie_sideways(right: Tensor, down: Tensor) -> bool:
    """Whether cameras with these x and y axes [C, 3] were held on their sides.

    A phone stores a portrait so, and COLMAP poses it as stored. Then it is the y axes that stay
    level, and fan out as the photographer walks round.
    """
    (x_tilt, x_fan, _), (y_tilt, y_fan, _) = _spread(right), _spread(down)
    y_is_level = y_fan > 4 * y_tilt + 0.05
    return bool(y_is_level and (y_fan > 2 * x_fan or x_tilt > 4 * y_tilt + 0.005))


def _up_from_cameras(right: Tensor, down: Tensor) -> Tensor:
    """The world's up, from the cameras' x and y axes [C, 3].

    People tilt a camera but seldom roll it, so up is square to every camera's x axis. If those
    axes are nearly parallel they do not settle it, and the mean of the y axes serves.
    """
    spread, directions = torch.linalg.eigh(right.T @ right)
    fan_out = spread[1] > 4 * spread[0] + 0.02 * len(right)
    up = directions[:, 0] if fan_out else down.mean(0)
    up = normalize(up if up.dot(down.mean(0)) < 0 else -up, dim=0)
    return up if up.any() else -down[0]


def _subject(points: Tensor, eyes: Tensor, forward: Tensor) -> Tensor:
    """Where cameras look: each as far ahead as the twentieth of the points nearest its axis."""
    guesses, every = [], math.ceil(len(eyes) / _MOST_GUESSES)
    for eye, ahead in zip(eyes[::every], forward[::every], strict=True):
        central = (
            (normalize(points - eye, dim=1, eps=_TINY) @ ahead).topk(1 + len(points) // 20).indices
        )
        guesses.append(eye + ahead * (points[central] - eye).norm(dim=1).median())
    return torch.stack(guesses).median(0).values


def along_cameras(gaussians: Gaussians, cameras: Sequence[Cameras]) -> Orbit:
    """An orbit over the arc that the photographs were taken from, where a scene looks its best."""
    viewmats = torch.stack([camera.viewmats for camera in cameras]).double()
    eyes = torch.stack([centre_of(camera) for camera in cameras]).double()
    right, down, forward = viewmats[:, :3, :3].unbind(1)
    first = cameras[0]
    aspect = first.width / first.height
    if aspect > 1 and _lie_sideways(right, down):
        # A phone's picture has its top at the left. Other cameras are turned either way.
        up, aspect = _up_from_cameras(right=-down, down=right), 1 / aspect
        up = -up if (forward @ up).mean() > math.sin(_STEEPEST_LOOK_UP) else up
    else:
        up = _up_from_cameras(right, down)
    target = _subject(_solid_points(gaussians), eyes, forward)
    offsets, level_axes = eyes - target, _across(up)

    # Seen from above, the arc is all but the widest gap between two cameras.
    from_above = offsets @ level_axes.T
    angles = torch.atan2(from_above[:, 1], from_above[:, 0]).sort().values
    gap, before_gap = angles.diff(append=angles[:1] + 2 * math.pi).max(0)
    middle = float(angles[before_gap] + gap / 2 + math.pi)
    sweep = 360 if gap < math.pi / 2 else 360 - math.degrees(gap)

    # The eye starts in the middle of the arc, at the cameras' usual radius and height. It keeps
    # off the axis, from where a camera has no up.
    distance = offsets.norm(dim=1).median()
    distance = distance if distance > 1e-9 * target.norm() else distance.new_tensor(1e-6)
    radius = from_above.norm(dim=1).median().clamp(min=0.1 * distance)
    eye = target + _turned(level_axes[0], up, middle) * radius + up * (offsets @ up).median()

    half_side = min(first.width, first.height) / (2 * float(first.Ks[0, 0]))
    if first.model == "fisheye":
        fov = min(math.degrees(2 * half_side), _WIDEST_FISHEYE_FOV)
    else:
        fov = math.degrees(2 * math.atan(half_side))
    return Orbit(eye.tolist(), target.tolist(), up.tolist(), sweep, fov, aspect)
