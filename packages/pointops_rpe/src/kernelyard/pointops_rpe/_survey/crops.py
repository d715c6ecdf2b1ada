"""Random squares of the training tiles, changed to look like other sites and other scanners."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from . import signals
from .features import Cloud
from .spool import Points, Tile, shares_for

_SIDE = 72  # in voxels
_STRETCH = 0.15  # along x and y only: producers tell classes of vegetation apart by their height
_HILLY_SHARE = 0.5
_SLOPE = 0.25  # the deviation of a hilly crop's slope
_WAVELENGTHS = (40, 240)  # of its hills, in voxels
_WAVE_SLOPE = 0.12
_THINNED_SHARE = 0.3
_THINNEST = 0.25
_NOISE = 0.04  # the largest deviation of the noise in a point's place, in voxels
_SIGNAL_NOISE = 0.25
_WITHOUT_SIGNAL = 0.15  # the share of crops that lose each signal


def _on_hills(xyz: Tensor, random: np.random.Generator) -> Tensor:
    """Lifts the points by a slope and a few waves."""
    waves = 3
    directions = random.uniform(0, 2 * math.pi, waves)
    shortest, longest = np.log(_WAVELENGTHS)
    frequencies = 2 * math.pi / np.exp(random.uniform(shortest, longest, waves))
    along_x, along_y, phases, amplitudes = xyz.new_tensor(
        np.stack(
            [
                frequencies * np.cos(directions),
                frequencies * np.sin(directions),
                random.uniform(0, 2 * math.pi, waves),
                random.normal(0, _WAVE_SLOPE, waves) / frequencies,
            ]
        )
    )
    x, y, z = xyz.split(1, 1)
    hills = (torch.sin(x * along_x + y * along_y + phases) * amplitudes).sum(1, keepdim=True)
    return torch.cat([x, y, z + hills + random.normal(0, _SLOPE) * x], 1)


def _moved(xyz: Tensor, random: np.random.Generator, noise: torch.Generator) -> Tensor:
    """Turns, mirrors, stretches and shakes the points about the origin, which stays near."""
    angle = random.uniform(0, 2 * math.pi)
    stretch = np.exp(random.uniform(-_STRETCH, _STRETCH, 2)) * [random.choice([-1, 1]), 1]
    matrix = np.eye(3)
    matrix[:2, :2] = stretch * [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    xyz = (xyz[:, :, None] * xyz.new_tensor(matrix)).sum(1)  # a product might run in TF32
    if random.random() < _HILLY_SHARE:
        xyz = _on_hills(xyz, random)
    deviation = _NOISE * random.random() ** 2
    return xyz + torch.empty_like(xyz).normal_(random.random(), deviation, generator=noise)


def _vary_signals(values: Tensor, random: np.random.Generator, noise: torch.Generator) -> None:
    for name in ("intensity", "colour"):
        is_present, levels = values[:, signals.COLUMNS[name]].tensor_split([1], 1)
        shift, gain, deviation = random.normal(0, _SIGNAL_NOISE, 3)
        change = torch.empty_like(levels).normal_(shift, abs(deviation), generator=noise)
        levels.mul_(math.exp(gain)).addcmul_(change, is_present)


class Crops:
    """Each crop follows from its seed alone, so a run can be resumed or shared out."""

    def __init__(
        self,
        tiles: Sequence[Tile],
        *,
        is_learnt: np.ndarray,
        signal_names: Collection[str],
        device: torch.device,
    ) -> None:
        """`is_learnt` [CODES] marks the classes on whose points a crop may be centred."""
        self._is_learnt, self._signal_names, self._device = is_learnt, signal_names, device
        self._runs = [(tile, run) for tile in tiles for run in tile.all_runs()]
        counts = [is_learnt[tile.stored(run)["code"]].sum() for tile, run in self._runs]
        self._ends = np.cumsum(counts)

    def crop(self, *seed: int) -> Cloud:
        random = np.random.default_rng(seed)
        noise = torch.Generator(self._device).manual_seed(int(random.integers(2**62)))
        tile, run = self._runs[self._ends.searchsorted(random.integers(self._ends[-1]), "right")]
        stored = tile.stored(run)
        centre = stored["xyz"][random.choice(np.flatnonzero(self._is_learnt[stored["code"]]))]

        runs = tile.runs_in((run.cell[0] - 1, run.cell[1] - 1), side=3)
        shares = shares_for(runs)
        first = random.integers(min(shares, run.size))
        points = tile.load(
            runs,
            origin=run.cell,
            signals=[name for name in self._signal_names if random.random() > _WITHOUT_SIGNAL],
            device=self._device,
            share=slice(first, None, shares),
        )
        if random.random() < _THINNED_SHARE:
            kept = random.permutation(len(points.xyz))
            kept = np.sort(kept[: math.ceil(len(kept) * random.uniform(_THINNEST, 1))])
            rows = torch.from_numpy(kept).to(self._device)
            points = Points(*(values[rows] for values in points))

        xyz = points.xyz - points.xyz.new_tensor([*centre[:2], 0])
        distances = xyz[:, :2].abs().amax(1)
        # Thinning may have taken the centre and all near it, and a crop must not be empty.
        inner = (distances <= distances.min() + _SIDE / 2).nonzero()[:, 0]
        _vary_signals(points.signals, random, noise)
        return Cloud(points._replace(xyz=_moved(xyz, random, noise)), inner)
