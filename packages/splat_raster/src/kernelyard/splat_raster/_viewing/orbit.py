"""Where to look at a scene from."""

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

_USUAL_FOV, _MOST_SAMPLED, _PLANES, _STARTS = 50.0, 100_000, 500, 8


class Orbit(NamedTuple):
    """`eye` turns about the line along `up` through `target`, half of `sweep` each way."""

    eye: list[float]
    target: list[float]
    up: list[float]
    sweep: float  # degrees
    fov: float  # degrees, across the picture's shorter side
    aspect: float  # width over height

    def camera(self, phase: float, width: int, height: int) -> Cameras:
        """A phase from 0 to 1 makes a loop: round, or else there and back."""
        turns = phase if self.sweep >= 360 else self.sweep / 720 * math.sin(2 * math.pi * phase)
        eye, target, up = torch.tensor([self.eye, self.target, self.up], dtype=torch.float64)
        eye = target + _turned(eye - target, normalize(up, dim=0), 2 * math.pi * turns)
        focal = min(width, height) / (2 * math.tan(math.radians(self.fov) / 2))
        camera = Cameras.look_at(eye, target, focal, width, height, down=-up)
        return camera._replace(near=0.05 * float((eye - target).norm()))

    def save(self, path: Path) -> None:
        with replacing(path) as unfinished:
            unfinished.write_text(json.dumps({"format": 1, **self._asdict()}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Orbit":
        try:
            with path.open("rb") as file:
                given = json.loads(file.read(2**16))
            points = torch.tensor([given[name] for name in cls._fields[:3]], dtype=torch.float64)
            sweep, fov, aspect = (float(given[name]) for name in cls._fields[3:])
            usable = points.shape == (3, 3) and 0 <= sweep <= 360 and 0.01 < fov < 180
            if usable and 0.01 <= aspect <= 100:
                eye, target, up = points.tolist()
                (orbit := cls(eye, target, up, sweep, fov, aspect)).camera(0, 1, 1)
                return orbit
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            pass
        raise ValueError(f"{path}: expected JSON with a usable {', '.join(cls._fields)}")


def _turned(vector: Tensor, axis: Tensor, angle: float) -> Tensor:
    along = axis * vector.dot(axis)
    return along + (vector - along) * math.cos(angle) + axis.cross(vector, 0) * math.sin(angle)


def _solid_points(gaussians: Gaussians) -> Tensor:
    """A sample of the more opaque half."""
    step = max(1, len(gaussians.means) // _MOST_SAMPLED)
    points = gaussians.means[::step].detach().cpu().double()
    if gaussians.opacities is not None and len(points):
        opacities = gaussians.opacities[::step].detach().cpu()
        points = points[opacities >= opacities.nanmedian()]
    points = points[points.isfinite().all(1)]
    return points if len(points) else torch.zeros(1, 3, dtype=torch.float64)


def _across(up: Tensor) -> Tensor:
    """Two directions square to `up`, the second a quarter turn about it from the first."""
    first = normalize(up.cross(torch.eye(3, dtype=up.dtype)[up.abs().argmin()], 0), dim=0)
    return torch.stack([first, up.cross(first, 0)])


def _ground(points: Tensor, size: float) -> Tensor | None:
    """The normal of a plane that holds many of the points and faces roughly up, if there is one."""
    picks = torch.randint(len(points), (3, _PLANES), generator=torch.Generator().manual_seed(0))
    first, second, third = points[picks]
    normals = normalize((second - first).cross(third - first, 1), dim=1)
    sample = points[:: 1 + len(points) // 4000]
    near = (sample @ normals.T - (first * normals).sum(1)).abs() < 0.05 * size
    shares = near.double().mean(0) * (normals[:, 1].abs() > 0.3)
    if shares.max() < 0.3:
        return None
    plane = sample[near[:, shares.argmax()]]
    normal = torch.linalg.eigh(plane.T.cov(correction=0)).eigenvectors[:, 0]
    return normal if normal[1] < 0 else -normal


def around_scene(gaussians: Gaussians, up: Sequence[float] | None) -> Orbit:
    """It starts where there is most to see. Far background and floaters do not count.

    Structure from motion leaves -y only roughly up, so by default a ground sets the axis.
    """
    points = _solid_points(gaussians)
    distances = (points - points.median(0).values).norm(dim=1)
    points = points[distances <= 6 * distances.median()]
    ground = None if up else _ground(points, float(distances.median()))
    axis = normalize(torch.tensor(up or [0, -1, 0]).double(), dim=0) if ground is None else ground
    # An object is shown whole. A ground runs on past its subject, so that is seen from nearer.
    shown, rise = (0.995, 0.3) if ground is None else (0.5, 0.8)
    target = points.quantile(points.new_tensor([1 - shown, shown]), 0).mean(0)
    radius = float((points - target).norm(dim=1).quantile(shown)) or 1.0
    distance = 1.05 * radius / math.sin(math.radians(_USUAL_FOV) / 2)

    def starting_at(angle: float) -> Orbit:
        eye = target + distance * normalize(
            _turned(_across(axis)[0], axis, angle) + rise * axis, dim=0
        )
        return Orbit(eye.tolist(), target.tolist(), axis.tolist(), 360, _USUAL_FOV, 16 / 9)

    def detail(orbit: Orbit) -> float:
        image = picture(gaussians, orbit.camera(0, 128, 128), (0, 0, 0))
        return sum(float(image.diff(dim=along).abs().sum()) for along in (0, 1))

    return max((starting_at(math.tau * n / _STARTS) for n in range(_STARTS)), key=detail)


def along_cameras(gaussians: Gaussians, cameras: Sequence[Cameras]) -> Orbit:
    """Over the arc that the photographs were taken from, since a scene is good only from there."""
    viewmats = torch.stack([camera.viewmats for camera in cameras]).double()
    eyes = torch.stack([centre_of(camera) for camera in cameras]).double()
    right, down, forward = viewmats[:, :3, :3].unbind(1)
    # People tilt a camera but seldom roll it, so up is square to all their right hands.
    spread, directions = torch.linalg.eigh(right.T @ right)
    up = directions[:, 0] if spread[1] > 4 * spread[0] + 0.02 * len(eyes) else down.mean(0)
    up = normalize(up if up.dot(down.mean(0)) < 0 else -up, dim=0)
    if not up.any():
        up = -down[0]

    points, guesses = _solid_points(gaussians), []
    for eye, ahead in zip(eyes, forward, strict=True):
        central = (normalize(points - eye, dim=1) @ ahead).topk(1 + len(points) // 20).indices
        guesses.append(eye + ahead * (points[central] - eye).norm(dim=1).median())
    target = torch.stack(guesses).median(0).values

    flat = (eyes - target) @ _across(up).T
    angles = torch.atan2(flat[:, 1], flat[:, 0]).sort().values
    gap, before = angles.diff(append=angles[:1] + 2 * math.pi).max(0)
    middle = float(angles[before] + gap / 2 + math.pi)
    reach = (eyes - target).norm(dim=1).median().clamp(min=1e-6)
    level = _turned(_across(up)[0], up, middle) * flat.norm(dim=1).median().clamp(min=0.1 * reach)
    eye = target + level + up * ((eyes - target) @ up).median()
    first = cameras[0]
    fov = math.degrees(2 * math.atan(min(first.width, first.height) / (2 * first.Ks[0, 0])))
    sweep = 360 if gap < math.pi / 2 else 360 - math.degrees(gap)
    return Orbit(eye.tolist(), target.tolist(), up.tolist(), sweep, fov, first.width / first.height)
