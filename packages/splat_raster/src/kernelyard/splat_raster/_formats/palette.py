"""SOG's palette of harmonics, by k-means. Nothing is drawn at random, so it always comes the same.

Comparing each Gaussian with every entry would take minutes. So the Gaussians are first put in about
sqrt(size) groups, which share the entries by how much error each has. In so many dimensions a
Gaussian's best entry is often in a neighbouring group, so the last rounds search those too.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .stored import BLOCK_ROWS, Stored, joined

_ROUNDS = 2  # among the groups, and inside each
_SHARED_ROUNDS = 3  # across neighbouring groups
_SEARCHED_GROUPS = 4
_SAMPLE_PER_CENTRE = 256  # Gaussians that a centre is first fitted to, at most
_METRIC_SAMPLE = 2**16  # Gaussians
_WEIGHTS = 1 / 255, 3  # the least and the most, where an opaque Gaussian of the median size has 1


class _Points(NamedTuple):
    """The harmonics, and how much an error in them shows."""

    values: Tensor  # [N, K, 3]. A flat copy would be most of the scene's memory again.
    weights: Tensor  # [N]
    metric: Tensor  # [3 K, 3 K]

    def costs(self, rows: Tensor, centres: Tensor) -> Iterator[Tensor]:
        """Half the squared distances, less a part that is the same for each centre. They come as
        [R, C], for one run of the rows after another."""
        measured = centres @ self.metric
        half_squares = (measured * centres).sum(1) / 2
        for run in rows.split(BLOCK_ROWS):
            yield half_squares.addmm(self.values[run].flatten(1), measured.T, alpha=-1)

    def nearest(self, rows: Tensor, centres: Tensor) -> list[Tensor]:
        """The number of each row's nearest centre, and its cost."""

        def of_run(costs: Tensor) -> list[Tensor]:
            labels = torch.from_numpy(costs.numpy().argmin(1))  # several times as fast as torch's
            return [labels, costs.gather(1, labels[:, None])[:, 0]]

        return joined(map(of_run, self.costs(rows, centres)), len(rows))

    def errors(self, labels: Tensor, centres: Tensor) -> Tensor:
        """[N] each row's weighted squared distance from the centre that its label names."""
        runs = zip(self.values.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True)
        gaps = (values.flatten(1) - centres[own] for values, own in runs)
        (squares,) = joined(([(gap @ self.metric * gap).sum(1)] for gap in gaps), len(labels))
        return self.weights * squares

    def means(self, rows: Tensor, labels: Tensor, centres: Tensor) -> Tensor:
        """Each centre, moved to the mean of the rows that have its label, if any do."""
        sums = torch.zeros_like(centres)
        for run, run_labels in zip(rows.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True):
            sums.index_add_(0, run_labels, self.values[run].flatten(1) * self.weights[run, None])
        totals = labels.bincount(self.weights[rows], len(centres))[:, None]
        return torch.where(totals > 0, sums / totals, centres)


def _usual_most(values: Tensor) -> float:
    """All but a hundredth are no larger. A few wild Gaussians must not decide for the rest."""
    return float(values.kthvalue(math.ceil(0.99 * len(values))).values)


def _metric_of(harmonics: Tensor) -> Tensor:
    """The root of their covariance, for each colour.

    Training changes harmonics most in the directions that the scene was seen from, and those are
    where an error will be seen.
    """
    sample = harmonics[:: 1 + len(harmonics) // _METRIC_SAMPLE].double()
    lengths = sample.square().sum((1, 2))
    sample = sample[lengths <= _usual_most(lengths)]
    variances, axes = torch.linalg.eigh(torch.einsum("nic,njc->ij", sample, sample))
    roots = (variances / variances.max()).nan_to_num(1).clamp(min=1e-4).sqrt()
    return torch.kron((axes * roots) @ axes.T, torch.eye(3, dtype=axes.dtype, device="cpu")).float()


def _weights_of(scene: Stored) -> Tensor:
    """An error shows more in a Gaussian that is opaque, and in one that is large.

    Size counts only by its root, since large Gaussians are mostly far from the cameras.
    """
    log_widths = (scene.scales.sum(1) - scene.scales.amin(1)) / 2
    sizes = ((log_widths - log_widths.median()) / 2).exp()
    return (scene.opacities.sigmoid() * sizes).nan_to_num(1).clamp(*_WEIGHTS)


def _spread(rows: Tensor, count: int) -> Tensor:
    """So many of the rows, evenly spaced."""
    return rows[torch.arange(count, device="cpu") * len(rows) // count]


def _k_means(points: _Points, rows: Tensor, count: int) -> Tensor:
    """At most `count` centres for these rows."""
    if not len(rows):
        return points.metric[:0]
    sample = _spread(rows, min(len(rows), _SAMPLE_PER_CENTRE * count))
    centres = points.values[_spread(sample, count)].flatten(1).unique(dim=0)
    for _ in range(_ROUNDS):
        centres = points.means(sample, points.nearest(sample, centres)[0], centres)
    return centres


def _members(groups: Tensor, count: int) -> Sequence[Tensor]:
    """The rows of each of `count` groups, from each row's group."""
    return groups.argsort(stable=True).split(groups.bincount(minlength=count).tolist())


def _nearest_entries(points: _Points, parts: Sequence[Tensor], searched: Tensor) -> Tensor:
    """Each row's best entry among the palette's `parts` that `searched` [N, S] names for it."""
    labels = torch.zeros(len(searched), dtype=torch.int64, device="cpu")
    least = torch.full_like(points.weights, math.inf)
    for groups in searched.unbind(1):
        first = 0
        for rows, part in zip(_members(groups, len(parts)), parts, strict=True):
            if len(rows) and len(part):
                nearest, costs = points.nearest(rows, part)
                labels[rows] = torch.where(costs < least[rows], first + nearest, labels[rows])
                least[rows] = costs.minimum(least[rows])
            first += len(part)
    return labels


def fit_palette(scene: Stored, size: int) -> tuple[Tensor, Tensor]:
    """At most `size` entries [C, K, 3] for the harmonics above degree 0, and each Gaussian's."""
    harmonics = scene.sh[:, 1:]
    everyone = torch.arange(len(harmonics), device="cpu")
    if len(harmonics) <= size:
        return harmonics, everyone
    points = _Points(harmonics, _weights_of(scene), _metric_of(harmonics))
    centres = _k_means(points, everyone, math.isqrt(size))
    costs = points.costs(everyone, centres)
    count = min(_SEARCHED_GROUPS, len(centres))
    nearest_groups = ([run.topk(count, largest=False).indices.short()] for run in costs)
    (searched,) = joined(nearest_groups, len(everyone))

    groups = searched[:, 0].long()
    errors = points.errors(groups, centres)
    needs = groups.bincount(errors.clamp(0, _usual_most(errors)).double(), len(centres))
    shares = 1 + ((size - len(centres)) * needs / needs.sum()).nan_to_num(0).long()
    parts = [
        _k_means(points, rows, share)
        for rows, share in zip(_members(groups, len(centres)), shares.tolist(), strict=True)
    ]
    palette, sizes = torch.cat(parts), [len(part) for part in parts]
    for _ in range(_SHARED_ROUNDS):
        labels = _nearest_entries(points, palette.split(sizes), searched)
        palette = points.means(everyone, labels, palette)
    return palette.view(-1, *harmonics.shape[1:]), labels
