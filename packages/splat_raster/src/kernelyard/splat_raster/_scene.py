"""What is rendered, and from where."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ._runtime import TypeAndValueError, as_number, names_wrong_types

FIRST_HARMONIC = 0.28209479177387814  # the spherical harmonic of degree 0: 1 / sqrt(4 pi)

Device = torch.device | str
Points = Tensor | Sequence[float] | Sequence[Sequence[float]]
# Georeferenced coordinates are too large for float32, so they are measured from such a point.
Origin = tuple[float, float, float]
NO_ORIGIN: Origin = (0.0, 0.0, 0.0)


def as_origin(origin: Sequence[float]) -> Origin:
    fault = f"origin: expected three finite numbers, got {origin!r:.60}"
    if isinstance(origin, str) or not isinstance(origin, (Sequence, Tensor)) or len(origin) != 3:
        raise TypeAndValueError(fault)
    x, y, z = (float(as_number("origin", part)) for part in origin)
    if not all(map(math.isfinite, (x, y, z))):
        raise ValueError(fault)
    return x, y, z


def moved(points: Tensor, *, old: Origin, new: Origin) -> Tensor:
    """The same points in float32, measured from another point of the world."""
    if old != new:
        offset = [a - b for a, b in zip(old, new, strict=True)]
        points = points.double() + torch.tensor(offset, dtype=torch.float64, device=points.device)
    return points.float()


class Gaussians(NamedTuple):
    """N Gaussians. Leading axes, the same in every tensor, are separate scenes.

    Give either `quats` and `scales`, or `covars`; and `colors`, `sh` or neither. Colours of either
    kind may have a camera axis before N.

    Attributes:
        means: [..., N, 3] centres.
        quats: [..., N, 4] as (w, x, y, z), of any length but 0.
        scales: [..., N, 3] standard deviations.
        opacities: [..., N]; all 1 if None.
        colors: [..., N, D], in any number of channels.
        sh: [..., N, K, 3] spherical harmonics. The colour is their sum plus 0.5, and at least 0.
        sh_rest: [..., N, K', 3] further coefficients, for trainers that keep the first apart.
        covars: [..., N, 3, 3], of which the upper triangle is read, or that triangle as [..., N,
            6].
        log_scales: whether `scales` are natural logarithms.
        logit_opacity: whether `opacities` are logits.
    """

    means: Tensor
    quats: Tensor | None = None
    scales: Tensor | None = None
    opacities: Tensor | None = None
    colors: Tensor | None = None
    sh: Tensor | None = None
    sh_rest: Tensor | None = None
    covars: Tensor | None = None
    log_scales: bool = False
    logit_opacity: bool = False

    @property
    def antialiased(self) -> bool:
        """Whether the scene was trained with antialiasing, and so is rendered with it."""
        return False

    @property
    def origin(self) -> Origin:
        """The point of the world that `means` are measured from."""
        return NO_ORIGIN

    def marked(
        self, *, antialiased: bool | None = None, origin: Sequence[float] | None = None
    ) -> "Gaussians":
        """The same tensors with other marks. Files, `to` and `_replace` keep a scene's marks."""
        marks = {
            "antialiased": self.antialiased if antialiased is None else bool(antialiased),
            "origin": self.origin if origin is None else as_origin(origin),
        }
        if marks == {"antialiased": False, "origin": NO_ORIGIN}:
            return Gaussians(*self)
        scene = MarkedGaussians(*self)
        vars(scene).update(marks)
        return scene

    @names_wrong_types
    def to(self, device: Device) -> "Gaussians":
        moved: list[Any] = [x.to(device) if isinstance(x, Tensor) else x for x in self]
        return Gaussians(*moved)


class MarkedGaussians(Gaussians):
    """Gaussians that have marks. Those that have none stay a plain named tuple, which is quicker
    to make, and which `torch.compile` can follow."""

    antialiased: bool = False
    origin: Origin = NO_ORIGIN

    def _replace(self, /, **changes: Any) -> "MarkedGaussians":
        scene = super()._replace(**changes)
        vars(scene).update(vars(self))
        return scene

    __replace__ = _replace

    def to(self, device: Device) -> Gaussians:
        return self._replace(**super().to(device)._asdict())


class Cameras(NamedTuple):
    """C cameras for each scene, with x to the right, y down and z forward.

    Without the axis C there is one camera, and the results have no such axis either.

    Attributes:
        viewmats: [..., C, 4, 4] from the world to the camera.
        Ks: [..., C, 3, 3], of which fx, fy, cx and cy are read. Pixel (0, 0) lies at (0.5, 0.5).
        width: of every image, in pixels.
        height: of every image, in pixels.
        model: the lens. The fisheye is equidistant.
        near: a Gaussian whose centre is nearer is culled.
        far: a Gaussian whose centre is further is culled.
    """

    viewmats: Tensor
    Ks: Tensor
    width: int
    height: int
    model: Literal["pinhole", "ortho", "fisheye"] = "pinhole"
    near: float = 0.01
    far: float = 1e10

    @names_wrong_types
    def to(self, device: Device) -> "Cameras":
        return self._replace(viewmats=self.viewmats.to(device), Ks=self.Ks.to(device))

    @staticmethod
    @names_wrong_types
    def look_at(
        eye: Points,
        target: Points,
        focal: float,
        width: int,
        height: int,
        *,
        down: Points = (0, 1, 0),
    ) -> "Cameras":
        """Centred pinholes at `eye` [..., 3] that face `target`, with a focal length in pixels.

        Like `torch.as_tensor`, it puts them on the default device if one is set, else on `eye`'s.
        """
        origin = torch.as_tensor(eye, dtype=torch.float64).resolve_neg()
        others = (
            torch.as_tensor(x, dtype=torch.float64, device=origin.device) for x in (target, down)
        )
        points = [origin, *others]
        for name, point in zip(("eye", "target", "down"), points, strict=True):
            if point.shape[-1:] != (3,):
                raise ValueError(f"{name}: expected shape [..., 3], got {list(point.shape)}")
        origin, aim, below = torch.broadcast_tensors(*points)
        forward = aim - origin
        right = below.cross(forward, dim=-1)
        axes = torch.stack([right, forward.cross(right, dim=-1), forward], -2)
        axes = axes / axes.norm(dim=-1, keepdim=True)
        if not axes.isfinite().all():
            raise ValueError(
                "target: expected a finite point that is not in line with eye and down"
            )
        top_rows = torch.cat([axes, -axes @ origin[..., None]], -1)
        bottom_row = origin.new_tensor([0, 0, 0, 1]).expand_as(top_rows[..., :1, :])
        viewmats = torch.cat([top_rows, bottom_row], -2).float()
        intrinsics = viewmats.new_tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        return Cameras(viewmats, intrinsics.expand_as(axes).contiguous(), width, height)
