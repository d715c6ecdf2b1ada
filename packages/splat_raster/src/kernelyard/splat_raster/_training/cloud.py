"""The Gaussians being trained, with Adam's moments."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops import updates
from .._scene import Gaussians


class Fields(NamedTuple):
    """One tensor for each trained parameter: its values, or one of Adam's moments.

    Gradients, learning rates and checkpoints go by these names.
    """

    means: Tensor
    quats: Tensor
    scales: Tensor  # logarithms
    opacities: Tensor  # logits
    sh: Tensor  # [N, 1, 3]: the harmonic of degree 0
    sh_rest: Tensor  # [N, K, 3]: the harmonics of the further degrees that are in use

    def map(self, function: Callable[[Tensor], Tensor]) -> "Fields":
        return Fields(*(function(tensor) for tensor in self))

    def rows(self, rows: Tensor) -> "Fields":
        return self.map(lambda tensor: tensor.index_select(0, rows))

    def gaussians(self) -> Gaussians:
        return Gaussians(
            means=self.means,
            quats=self.quats,
            scales=self.scales,
            opacities=self.opacities,
            sh=self.sh,
            sh_rest=self.sh_rest if self.sh_rest.shape[1] else None,
            log_scales=True,
            logit_opacity=True,
        )


class Cloud:
    """The parameters' values and Adam's two moments, whose rows are kept in step.

    Kernels write these tensors in place, so each must be contiguous and a whole allocation.
    """

    def __init__(self, values: Fields, moments: list[Fields] | None = None) -> None:
        self.values = values
        self.moments = moments or [values.map(torch.zeros_like), values.map(torch.zeros_like)]

    def __len__(self) -> int:
        return len(self.values.means)

    @property
    def degree(self) -> int:
        """Of the harmonics."""
        return math.isqrt(1 + self.values.sh_rest.shape[1]) - 1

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
        """Leaves the rows `kept`, followed by copies of the rows `copied`, with zero moments."""
        rows = torch.cat([kept, copied])
        self._change_all(lambda fields: fields.rows(rows))
        self.clear_moments(slice(len(kept), None))

    def clear_moments(self, rows: Tensor | slice) -> None:
        for moment in self.moments:
            for tensor in moment:
                tensor[rows] = 0

    def raise_degree(self, degree: int) -> None:
        """Makes room for harmonics up to `degree`. Unused ones would only be zeros."""
        missing = (degree + 1) ** 2 - 1 - self.values.sh_rest.shape[1]
        if missing > 0:
            pad = torch.nn.functional.pad
            self._change_all(
                lambda fields: fields._replace(sh_rest=pad(fields.sh_rest, (0, 0, 0, missing)))
            )

    def _change_all(self, change: Callable[[Fields], Fields]) -> None:
        self.values = change(self.values)
        self.moments = [change(moment) for moment in self.moments]
