"""Choosing the pairs of photographs to match: neighbours, and those that look alike.

The latter close loops. A photograph is summed up by how its descriptors differ from a few centres
that are learnt from the capture itself, so no vocabulary has to be downloaded.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_FOR_ALL_PAIRS = 20
_NEXT = 3
_MOST_ALIKE = 6
_CENTRES = 64
_SAMPLES = 20_000  # descriptors, to learn the centres from
_ROUNDS = 10

Rows = NDArray[Any]


def _unit(rows: Rows) -> Rows:
    scaled: Rows = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-9)
    return scaled


def _residuals(descriptors: Rows, centres: Rows) -> tuple[Rows, Rows]:
    """For each centre: the sum of its nearest descriptors' offsets from it, and their number."""
    nearest = (np.square(centres).sum(1) - 2 * descriptors @ centres.T).argmin(1)
    members = np.eye(len(centres), dtype=np.float32)[nearest]
    counts = members.sum(0)[:, None]
    return members.T @ descriptors - counts * centres, counts


def _centres(samples: Rows, random: np.random.Generator) -> Rows:
    """By k-means."""
    centres = random.permutation(samples)[:_CENTRES]
    for _ in range(_ROUNDS):
        sums, counts = _residuals(samples, centres)
        centres += sums / counts.clip(1)
    return centres


def pairs_to_match(count: int, descriptors_of: Callable[[int], Rows]) -> list[tuple[int, int]]:
    """Pairs the photographs by their numbers. `descriptors_of` gives one's [N, 128] float32."""
    if count <= _MOST_FOR_ALL_PAIRS:
        return list(itertools.combinations(range(count), 2))
    random = np.random.default_rng(0)
    share = _SAMPLES // count + 1
    samples = np.concatenate([random.permutation(descriptors_of(n))[:share] for n in range(count)])
    if not len(samples):
        return []
    centres = _centres(samples, random)
    looks = np.stack([_unit(_residuals(descriptors_of(n), centres)[0]) for n in range(count)])
    looks = _unit((looks - looks.mean(0)).reshape(count, -1))

    pairs = set()
    for one in range(count):
        likeness = looks @ looks[one]
        likeness[max(0, one - _NEXT) : one + _NEXT + 1] = -np.inf  # those are matched anyway
        alike = np.argsort(-likeness)[:_MOST_ALIKE].tolist()
        following = range(one + 1, min(count, one + _NEXT + 1))
        pairs |= {(min(one, other), max(one, other)) for other in (*following, *alike)}
    return sorted(pairs)
