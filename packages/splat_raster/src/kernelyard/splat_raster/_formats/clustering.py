"""The tables that SOG's bytes index: k-means over numbers, and over vectors.

Nothing is drawn at random, so a scene always gives the same tables.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from .stored import BLOCK_ROWS, joined

CODEBOOK_SIZE = 256
_CODEBOOK_SAMPLE = 2**18  # values
_CODEBOOK_ROUNDS = 20
_PALETTE_ROUNDS = 6
_SAMPLE_PER_CENTRE = 256  # vectors that a centre is fitted to, at most


def _midpoints(codebook: Tensor) -> Tensor:
    return codebook[:-1] / 2 + codebook[1:] / 2


def fit_codebook(values: Tensor) -> Tensor:
    """[256] rising numbers that stand for these finite ones with little squared error."""
    if not values.numel():
        return values.new_zeros(CODEBOOK_SIZE)
    rows = values[:: 1 + values.numel() // _CODEBOOK_SAMPLE]
    sample = torch.cat([rows.flatten(), torch.stack(values.aminmax())]).double()
    levels, counts = sample.unique(return_counts=True)
    if len(levels) <= CODEBOOK_SIZE:
        return torch.cat([levels, levels[-1].expand(CODEBOOK_SIZE - len(levels))]).float()

    # The best entries are as dense as the cube root of the values' density. Lloyd's rounds are
    # slow to get there, so they start from it. One entry is enough for any gap.
    shares = levels.diff() ** (2 / 3) * counts[1:].double() ** (1 / 3)
    for _ in range(_CODEBOOK_ROUNDS):
        shares = shares.clamp(max=shares.sum() / CODEBOOK_SIZE)
    progress = torch.cat([shares.new_zeros(1), shares.cumsum(0)])
    places = torch.linspace(0, progress[-1], CODEBOOK_SIZE, dtype=torch.float64, device="cpu")
    codebook = levels[torch.bucketize(places, _midpoints(progress))]
    for _ in range(_CODEBOOK_ROUNDS):
        cells = torch.bucketize(levels, _midpoints(codebook))
        sizes = cells.bincount(counts.double(), CODEBOOK_SIZE)
        sums = cells.bincount(counts * levels, CODEBOOK_SIZE)
        codebook = torch.where(sizes > 0, sums / sizes, codebook).sort().values
    return codebook.float()


def nearest_codes(values: Tensor, codebook: Tensor) -> Tensor:
    """The uint8 index of each value's nearest entry."""
    return torch.bucketize(values.contiguous(), _midpoints(codebook), out_int32=True).byte()


def _spread(rows: Tensor, count: int) -> Tensor:
    """So many of the rows, evenly spaced."""
    return rows[torch.arange(count, device="cpu") * len(rows) // count]


def _nearest_centres(runs: Iterable[Tensor], count: int, centres: Tensor) -> Tensor:
    """For `count` vectors, which come in runs."""
    half_squares = centres.square().sum(1) / 2
    distances = (half_squares.addmm(run.flatten(1), centres.T, alpha=-1) for run in runs)
    # NumPy's argmin is several times as fast as torch's.
    return joined(([torch.from_numpy(run.numpy().argmin(1))] for run in distances), count)[0]


def _k_means(vectors: Tensor, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` centres for these rows of the vectors, and each of those rows' nearest."""
    sample = vectors[_spread(rows, min(len(rows), _SAMPLE_PER_CENTRE * count))].flatten(1)
    centres = _spread(sample, count).unique(dim=0)
    for _ in range(_PALETTE_ROUNDS):
        labels = _nearest_centres(sample.split(BLOCK_ROWS), len(sample), centres)
        sizes = labels.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, labels, sample)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    runs = (vectors[run] for run in rows.split(BLOCK_ROWS))
    return centres, _nearest_centres(runs, len(rows), centres)


def fit_palette(vectors: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """At most `size` centres [C, ...] for vectors [N, ...], and the number [N] of each one's.

    Comparing each vector with every centre would take minutes. So the vectors are first put in
    about sqrt(size) groups, and each group then gets its share of the centres.
    """
    labels = torch.arange(len(vectors), device="cpu")
    if len(vectors) <= size:
        return vectors, labels
    _, groups = _k_means(vectors, labels, math.isqrt(size))
    members = groups.argsort(stable=True).split(groups.bincount().tolist())
    members = tuple(rows for rows in members if len(rows))
    spare, palette, used = size - len(members), [], 0
    for rows in members:
        centres, nearest = _k_means(vectors, rows, 1 + spare * len(rows) // len(vectors))
        labels[rows] = used + nearest
        palette.append(centres)
        used += len(centres)
    return torch.cat(palette).view(-1, *vectors.shape[1:]), labels
