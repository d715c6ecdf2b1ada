"""What a point has besides its place, on a scale that does not depend on the scanner."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

LEVELS = 2**16
# Each signal's columns. The first is 1 where a tile has the signal; otherwise all are 0.
COLUMNS = {"intensity": slice(0, 2), "returns": slice(2, 6), "colour": slice(6, 10)}
WIDTH = 10
INTENSITY, IS_LAST_RETURN = 1, 4


class Levels:
    """The range of one tile's signals, gathered as it is read."""

    def __init__(self) -> None:
        self._intensities = np.zeros(LEVELS, np.int64)
        self._most_returns = 0
        self._darkest, self._brightest = LEVELS, 0
        self._ranks: Tensor | None = None

    def add(self, points: np.ndarray) -> None:
        if len(points):
            self._intensities += np.bincount(points["intensity"], minlength=LEVELS)
            self._most_returns = max(self._most_returns, int(points["returns"].max()))
            green = points["colour"][:, 1]
            self._darkest = min(self._darkest, int(green.min()))
            self._brightest = max(self._brightest, int(green.max()))

    def present(self) -> set[str]:
        """The signals that vary. A format's fields are often there but left at one value."""
        varies = {
            "intensity": np.count_nonzero(self._intensities) > 1,
            "returns": self._most_returns > 1,
            "colour": self._brightest > self._darkest,
        }
        return {name for name, does in varies.items() if does}

    def scaled(
        self,
        wanted: Collection[str],
        *,
        intensity: Tensor,
        return_number: Tensor,
        returns: Tensor,
        colour: Tensor,
    ) -> Tensor:
        """[N, WIDTH] from the file's integers."""
        signals = torch.zeros(len(intensity), WIDTH, dtype=torch.float32, device=intensity.device)
        usable = self.present().intersection(wanted)
        for name in usable:
            signals[:, COLUMNS[name].start] = 1
        if "intensity" in usable:
            signals[:, INTENSITY] = self._intensity_ranks(intensity.device)[intensity]
        if "returns" in usable:
            order = [return_number <= 1, return_number >= returns, (returns - 1).clamp(0, 4) / 2]
            signals[:, COLUMNS["returns"]][:, 1:] = torch.stack(order, 1)
        if "colour" in usable:
            white = LEVELS - 1 if self._brightest > 255 else 255  # files hold either depth
            signals[:, COLUMNS["colour"]][:, 1:] = (colour / white).clamp(max=1) * 2 - 1
        return signals

    def _intensity_ranks(self, device: torch.device) -> Tensor:
        """Each intensity's rank in the tile, from -1 to 1. No gain or bit depth changes it."""
        if self._ranks is None:
            shares = self._intensities / self._intensities.sum()
            ranks = 2 * shares.cumsum() - shares - 1
            self._ranks = torch.from_numpy(ranks.astype(np.float32)).to(device)
        return self._ranks
