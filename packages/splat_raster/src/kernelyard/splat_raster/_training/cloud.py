"""The Gaussians being trained, with Adam's moments."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.updates import AdamGroup, copied_rows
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

    @property
    def degree(self) -> int:
        """Of the harmonics."""
        return math.isqrt(1 + self.sh_rest.shape[1]) - 1

    def map(self, function: Callable[[Tensor], Tensor]) -> "Fields":
        return Fields(*(function(tensor) for tensor in self))

    def rows(self, rows: Tensor) -> "Fields":
        return self.map(lambda tensor: copied_rows(tensor.contiguous(), rows))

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
        return self.values.means.shape[0]

    def groups(
        self, rates: Mapping[str, float], *, lazy_harmonics: bool, grads: Fields | None = None
    ) -> list[AdamGroup]:
        """Each parameter's part in a step of Adam."""
        parts = zip(Fields._fields, self.values, *self.moments, grads or self.values, strict=True)
        return [
            AdamGroup(
                values, first, second, grad, rates[name], lazy_harmonics and name == "sh_rest"
            )
            for name, values, first, second, grad in parts
        ]

    def rearrange(self, kept: Tensor, copied: Tensor) -> None:
        """Leaves the rows `kept`, followed by copies of the rows `copied`, with zero moments."""
        rows = torch.cat([kept, copied])
        self.take(rows, fresh=torch.arange(len(rows), device=rows.device) >= len(kept))

    def take(self, rows: Tensor, *, fresh: Tensor) -> None:
        """Leaves copies of these rows. Those that the mask `fresh` picks have zero moments."""
        self.values = self.values.rows(rows)
        rows = rows.masked_fill(fresh, -1)
        for number in range(len(self.moments)):  # one at a time, so that each frees the last
            self.moments[number] = self.moments[number].rows(rows)

    def clear_moments(self, rows: Tensor) -> None:
        for moment in self.moments:
            for tensor in moment:
                tensor[rows] = 0

    def raise_degree(self, degree: int) -> None:
        """Makes room for harmonics up to `degree`. Unused ones would only be zeros."""
        missing = (degree + 1) ** 2 - 1 - self.values.sh_rest.shape[1]
        if missing > 0:
            pad = torch.nn.functional.pad
            self.values, *self.moments = (
                fields._replace(sh_rest=pad(fields.sh_rest, (0, 0, 0, missing)))
                for fields in (self.values, *self.moments)
            )
