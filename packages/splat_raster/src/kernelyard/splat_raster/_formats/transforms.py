"""Turning, mirroring and stretching Gaussians, with their harmonics."""

import math

import torch
from torch import Tensor

from ..reference import spherical_harmonics
from .axes import flipped
from .stored import LEAST_LOG_SCALE, Stored, as_units

_FITTED_DIRECTIONS = 64  # more than the 25 harmonics of degree 4
_EVEN_STRETCH = 1e-5  # stretches that differ by less than this share count as one


def as_rotations(quats: Tensor) -> Tensor:
    """[N, 3, 3] in float64, from quaternions [N, 4] as (w, x, y, z). A broken one does not turn."""
    from scipy.spatial.transform import Rotation

    units = as_units(quats)
    units = units.where(units.isfinite().all(1, keepdim=True), units.new_tensor([1, 0, 0, 0]))
    return torch.from_numpy(Rotation.from_quat(units.roll(-1, 1).numpy()).as_matrix())


def _as_quats(axes: Tensor) -> Tensor:
    """From orthogonal matrices [N, 3, 3]. A Gaussian is the same with all its axes reversed."""
    from scipy.spatial.transform import Rotation

    rotations = axes * axes.det().sign()[:, None, None]
    return torch.from_numpy(Rotation.from_matrix(rotations.numpy()).as_quat()).roll(1, 1).float()


def _harmonics_turned(sh: Tensor, turn: Tensor) -> Tensor:
    """Each turned harmonic is a sum of those of its degree, which a few directions determine."""
    generator = torch.Generator().manual_seed(0)
    directions = turn.new_empty(_FITTED_DIRECTIONS, 3).normal_(generator=generator)
    each_alone = torch.eye(sh.shape[1], dtype=torch.float64, device="cpu")
    before, after = (spherical_harmonics(d, each_alone) for d in (directions, directions @ turn.T))
    return torch.linalg.lstsq(after, before).solution.float() @ sh


def transformed(scene: Stored, linear: Tensor) -> Stored:
    """Applies a finite float64 matrix [3, 3] to a scene of at least one Gaussian."""
    signs = linear.diagonal()
    if torch.equal(linear, signs.sign().diag()) and signs.all():  # which is exact, and quick
        return flipped(scene, *signs.int().tolist())
    left, stretches, right = torch.linalg.svd(linear)
    turn, axes = left @ right, as_rotations(scene.quats)
    if stretches[0] - stretches[2] <= _EVEN_STRETCH * stretches[0]:
        axes, scales = turn @ axes, scene.scales + stretches[1].log().float()
    else:  # the stretched Gaussian has other axes
        lengths = scene.scales.nan_to_num(-math.inf).exp().nan_to_num().double()
        axes, lengths, _ = torch.linalg.svd(linear @ (axes * lengths[:, None]))
        scales = lengths.log().float()
    return scene._replace(
        means=(scene.means.double() @ linear.T).float(),
        quats=_as_quats(axes),
        scales=scales.clamp(min=LEAST_LOG_SCALE),
        sh=_harmonics_turned(scene.sh, turn),
    )
