"""The Gaussians being trained, with Adam's moments."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.capture import Capture
from .._formats.files import require_libraries
from .._ops import updates
from .._scene import FIRST_HARMONIC, Gaussians

_RANDOM_POINTS, _NEIGHBOURS = 100_000, 3


class Fields(NamedTuple):
    """Something for each of the trained tensors."""

    means: Tensor
    quats: Tensor
    scales: Tensor  # logarithms
    opacities: Tensor  # logits
    sh: Tensor
    sh_rest: Tensor

    def rows(self, rows: Tensor) -> "Fields":
        return Fields(*(x.index_select(0, rows) for x in self))

    def gaussians(self) -> Gaussians:
        tints = {"sh": self.sh, "sh_rest": self.sh_rest if self.sh_rest.shape[1] else None}
        return Gaussians(*self[:4], **tints, log_scales=True, logit_opacity=True)  # type: ignore[arg-type]


class Cloud:
    """Kernels write its tensors in place, so each must stay dense and be a whole allocation."""

    def __init__(self, values: Fields) -> None:
        self.values = values
        self.moments = [Fields(*map(torch.zeros_like, values)) for _ in range(2)]

    def __len__(self) -> int:
        return len(self.values.means)

    def adam(self, grads: Mapping[str, Tensor], rates: Mapping[str, float], step: int) -> None:
        """Updates the parameters that have a gradient. `step` counts from 1."""
        values, (first, second) = self.values, self.moments
        groups = [
            updates.AdamGroup(
                getattr(values, name),
                getattr(first, name),
                getattr(second, name),
                grad,
                rates[name],
            )
            for name, grad in grads.items()
        ]
        updates.adam(groups, step=step)

    def rearrange(self, kept: Tensor, copied: Tensor) -> None:
        """Leaves these rows in this order. The copies have no moments yet."""
        rows = torch.cat([kept, copied])
        self.values, *self.moments = (part.rows(rows) for part in (self.values, *self.moments))
        self.forget(slice(len(kept), None))

    def forget(self, rows: Tensor | slice) -> None:
        for tensor in (*self.moments[0], *self.moments[1]):
            tensor[rows] = 0

    def raise_degree(self, degree: int) -> None:
        """Unused harmonics would stay zero, so they are added only when they are first used."""
        if more := (degree + 1) ** 2 - 1 - self.values.sh_rest.shape[1]:
            self.values, *self.moments = (
                part._replace(sh_rest=torch.nn.functional.pad(part.sh_rest, (0, 0, 0, more)))
                for part in (self.values, *self.moments)
            )


def _spacing(points: Tensor) -> Tensor:
    """The root mean square of the distances to each point's nearest neighbours."""
    require_libraries("training", "scipy")
    from scipy.spatial import KDTree

    ranks = list(range(2, _NEIGHBOURS + 2))
    distances = KDTree(points.numpy()).query(points.numpy(), ranks, workers=torch.get_num_threads())
    return torch.from_numpy(distances[0]).square().mean(1).sqrt().float()


def first_values(
    capture: Capture, centre: Tensor, extent: float, most: int | None, random: torch.Generator
) -> Fields:
    """Round and faint, on the capture's points or else all around its cameras."""
    points, colors = capture.points, capture.colors
    if points is not None:
        points = points.detach().cpu().float()
        colors = torch.full_like(points, 0.5) if colors is None else colors.detach().cpu().float()
        points, colors = (x[(points + colors).isfinite().all(1)] for x in (points, colors))
    if points is None or colors is None or len(points) <= _NEIGHBOURS:
        points, colors = torch.rand(2, _RANDOM_POINTS, 3, generator=random)
        points = centre + 3 * extent * (2 * points - 1)
    rows = torch.randperm(len(points), generator=random)[: most and max(most, _NEIGHBOURS + 1)]
    points, colors = points[rows.sort().values], colors[rows.sort().values]
    values = Fields(
        points,
        torch.rand(len(points), 4, generator=random),
        _spacing(points).clamp(min=1e-6 * extent).log()[:, None].repeat(1, 3),
        torch.full([len(points)], 0.1).logit(),
        (colors[:, None] - 0.5) / FIRST_HARMONIC,
        torch.zeros(len(points), 0, 3),
    )
    return values.rows(torch.arange(len(points))[:most])
