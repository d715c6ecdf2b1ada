"""The Gaussians that a run starts from."""

import torch
from torch import Tensor

from .._captures.capture import Capture
from .._runtime import require_libraries
from .._scene import FIRST_HARMONIC
from .cloud import Fields

_OPACITY = 0.1
_NEIGHBOURS = 3  # the distances to so many other points set a Gaussian's size
_LEAST_SIZE = 1e-6  # in extents; coincident points would otherwise get a logarithm of -inf
_RANDOM_POINTS = 100_000
_RANDOM_REACH = 3  # in extents, along each axis from the cameras' centre


def _finite_points(capture: Capture) -> tuple[Tensor, Tensor]:
    """The capture's finite points and their colours, which are grey if it has none."""
    if capture.points is None:
        nothing = torch.empty(0, 3, device="cpu")
        return nothing, nothing
    points = capture.points.detach().cpu().float()
    if capture.colors is None:
        colors = torch.full_like(points, 0.5)
    else:
        colors = capture.colors.detach().cpu().float()
    finite = (points + colors).isfinite().all(1)
    return points[finite], colors[finite]


def _spacing(points: Tensor) -> Tensor:
    """The root mean square of the distances from each point to its nearest neighbours."""
    require_libraries("training", "scipy", extra="train")
    from scipy.spatial import KDTree

    ranks = list(range(2, _NEIGHBOURS + 2))  # the nearest, of rank 1, is the point itself
    tree = KDTree(points.numpy())
    distances, _ = tree.query(points.numpy(), ranks, workers=torch.get_num_threads())
    return torch.from_numpy(distances).square().mean(1).sqrt().float()


def initial_values(
    capture: Capture,
    *,
    centre: Tensor,
    extent: float,
    limit: int | None,
    generator: torch.Generator,
) -> Fields:
    """Round, faint Gaussians on the CPU, at most `limit` of them.

    They lie on the capture's points. If it has too few, they fill a cube around `centre`.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")

    points, colors = _finite_points(capture)
    if len(points) <= _NEIGHBOURS:
        points, colors = uniform(2, _RANDOM_POINTS, 3)
        points = centre + _RANDOM_REACH * extent * (2 * points - 1)
    sample = torch.randperm(len(points), generator=generator, device="cpu")
    if limit is not None:
        sample = sample[: max(limit, _NEIGHBOURS + 1)]  # enough to measure their spacing
    sample = sample.sort().values
    points, colors, count = points[sample], colors[sample], len(sample)
    values = Fields(
        means=points,
        quats=uniform(count, 4),
        scales=_spacing(points).clamp(min=_LEAST_SIZE * extent).log()[:, None].repeat(1, 3),
        opacities=points.new_full([count], _OPACITY).logit(),
        sh=(colors[:, None] - 0.5) / FIRST_HARMONIC,
        sh_rest=points.new_zeros(count, 0, 3),
    )
    return values.rows(torch.arange(count, device="cpu")[:limit])
