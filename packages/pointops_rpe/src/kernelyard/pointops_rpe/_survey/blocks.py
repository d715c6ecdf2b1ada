"""Giving every point of a tile its class, one block at a time.

The network sees a margin around each block, and the terrain is worked out over a wider one. So a
point at a block's edge has the same surroundings as one in its middle.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from .features import Cloud, describe
from .model import Model
from .spool import CELL, Cell, Column, Run, Tile, shares_for

BLOCK = 4  # the side of a block, in cells. The terrain's margin is one more cell on each side.
_MARGIN = 24  # the network's, in voxels
_MOST_CACHED = 2**31  # bytes
PREDICTION = np.dtype([("code", "u1"), ("confidence", "f4")])


def progress_bar(points: int, *, shown: bool) -> Any:
    hidden = None if shown else True  # None hides it unless there is a terminal
    return tqdm(total=points, unit="point", unit_scale=True, disable=hidden)


class Predictor:
    def __init__(self, model: Model, device: torch.device) -> None:
        self._network, self._device = model._network_on(device), device
        self._signals = model.signals
        self._codes = np.array(model.classes, np.uint8)

    def predict(self, tile: Tile, on_progress: Callable[[int], object]) -> Column:
        """A PREDICTION for each of the tile's points, in the spool's order."""
        if tile.size and (missing := sorted(set(self._signals) - tile.levels.present())):
            lack = f"it lacks {' and '.join(missing)}, which the model would have used"
            warnings.warn(f"{tile.file.path}: {lack}", stacklevel=3)
        predictions = tile.scratch.reserve(tile.size, PREDICTION)
        for corner in sorted({(x - x % BLOCK, y - y % BLOCK) for x, y in tile.runs}):
            own = tile.runs_in(corner, BLOCK)
            around = tile.runs_in((corner[0] - 1, corner[1] - 1), BLOCK + 2)
            runs = list(dict.fromkeys(own + around))  # the block's own come first
            shares = shares_for(runs)
            for share in (slice(first, None, shares) for first in range(shares)):
                sizes = [len(range(run.size)[share]) for run in own]
                if not any(sizes):
                    continue
                found = self._predict_block(tile, corner, runs, share, count=sum(sizes))
                for run, part in zip(own, np.split(found, np.cumsum(sizes[:-1])), strict=True):
                    values = predictions.read(run.first, run.size)
                    values[share] = part
                    predictions.write(run.first, values)
                self._limit_cache()
                on_progress(sum(sizes))
        on_progress(tile.file.count - tile.size)
        return predictions

    def _limit_cache(self) -> None:
        """Blocks differ in size, so what torch keeps of their memory would pile up on a GPU."""
        if self._device.type == "cuda":
            reserved = torch.cuda.memory_reserved(self._device)
            if reserved - torch.cuda.memory_allocated(self._device) > _MOST_CACHED:
                torch.cuda.empty_cache()

    @torch.no_grad()
    def _predict_block(
        self, tile: Tile, corner: Cell, runs: list[Run], share: slice, *, count: int
    ) -> np.ndarray:
        """The predictions for the first `count` points of the runs' share."""
        points = tile.load(
            runs, origin=corner, signals=self._signals, device=self._device, share=share
        )
        half = BLOCK * CELL / 2
        inner = ((points.xyz[:, :2] - half).abs().amax(1) < half + _MARGIN).nonzero()[:, 0]
        scores = self._network(describe([Cloud(points, inner)]))[:count]
        confidence, classes = scores.softmax(1).max(1)
        found = np.empty(count, PREDICTION)
        found["code"] = self._codes[classes.byte().cpu().numpy()]
        found["confidence"] = confidence.cpu().numpy()
        return found
