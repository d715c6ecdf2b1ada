"""Gaussians as every file holds them, and the encodings that several formats share."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from .._runtime import require_shape, require_tensors
from .._scene import FIRST_HARMONIC, Gaussians

MAX_GAUSSIANS = 2**28
_LEAST_OPACITY = 1e-6  # quantised opacities of 0 and 1 occur, and have no finite logit
LEAST_LOG_SCALE = -20.0


class Stored(NamedTuple):
    """float32 on the CPU, with log scales and logit opacities."""

    means: Tensor
    quats: Tensor
    scales: Tensor
    opacities: Tensor
    sh: Tensor

    def gaussians(self) -> Gaussians:
        return Gaussians(*self[:4], sh=self.sh, log_scales=True, logit_opacity=True)

    def rows(self, rows: Tensor | slice) -> "Stored":
        return Stored(*(x[rows] for x in self))

    def for_quantising(self, degree: int) -> "Stored":
        """With unit quaternions, finite values, and harmonics up to `degree`."""
        if self.sh.shape[1] > (degree + 1) ** 2:
            warnings.warn(f"the format drops harmonics above degree {degree}", stacklevel=4)
        fitted = Stored(
            self.means,
            (self.quats.double() / self.quats.double().norm(dim=1, keepdim=True)).float(),
            self.scales.clamp(min=LEAST_LOG_SCALE),
            self.opacities.clamp(-100, 100),
            self.sh[:, : (degree + 1) ** 2],
        )
        whole = [x.isfinite().unsqueeze(-1).flatten(1).all(1) for x in fitted]
        kept = torch.stack(whole).all(0)
        if broken := int((~kept).sum()):
            warnings.warn(f"{broken} Gaussians are not finite, and are left out", stacklevel=4)
        return fitted.rows(kept) if broken else fitted


def stored(gaussians: Gaussians) -> Stored:
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    if gaussians.covars is not None:
        raise ValueError("covars: files hold quats and scales, so the Gaussians must have those")
    if (gaussians.colors is None) == (gaussians.sh is None):
        raise ValueError("colors, sh: expected exactly one of them")
    require_tensors(means=gaussians.means)
    count = gaussians.means.shape[-2] if gaussians.means.dim() > 1 else 1

    def taken(name: str, *shape: int) -> Tensor:
        tensor = getattr(gaussians, name)
        require_tensors(**{name: tensor})
        free = tensor.shape[-2] if tensor.dim() > 1 else 1
        require_shape(name, tensor, count, *(free if n < 0 else n for n in shape))
        return tensor.detach().to("cpu", torch.float32)

    means, quats, scales = taken("means", 3), taken("quats", 4), taken("scales", 3)
    opacities = torch.ones(count) if gaussians.opacities is None else taken("opacities")
    if gaussians.opacities is None or not gaussians.logit_opacity:
        opacities = as_logits(opacities)
    sh = as_dc(taken("colors", 3)) if gaussians.sh is None else taken("sh", -1, 3)
    if gaussians.sh_rest is not None:
        sh = torch.cat([sh, taken("sh_rest", -1, 3)], 1)
    if not sh.shape[1]:
        raise ValueError("sh: expected at least one coefficient")
    if not gaussians.log_scales:
        scales = scales.abs().log().clamp(min=LEAST_LOG_SCALE)
    return Stored(means, quats, scales, opacities, sh[:, : math.isqrt(sh.shape[1]) ** 2])


def require_count(count: int) -> None:
    if count > MAX_GAUSSIANS:
        raise ValueError(f"it claims {count} points; the limit is {MAX_GAUSSIANS}")


def as_logits(opacities: Tensor) -> Tensor:
    return opacities.logit(_LEAST_OPACITY)


def as_dc(rgb: Tensor) -> Tensor:
    return (rgb[:, None] - 0.5) / FIRST_HARMONIC


def as_rgb(sh: Tensor) -> Tensor:
    return 0.5 + FIRST_HARMONIC * sh[:, 0]


def as_bytes(values: Tensor) -> Tensor:
    return values.round().clamp(0, 255).byte()


def three_smallest(quats: Tensor) -> tuple[Tensor, Tensor]:
    """Which component is the largest, and the others once that one is positive."""
    largest = quats.abs().argmax(1, keepdim=True)
    positive = quats * quats.gather(1, largest).sign()
    return largest[:, 0], positive[torch.arange(4) != largest].view(-1, 3)


def with_largest(largest: Tensor, smallest: Tensor) -> Tensor:
    omitted, quats = torch.arange(4) == largest[:, None], smallest.new_empty(len(smallest), 4)
    quats[omitted] = (1 - smallest.square().sum(1)).clamp(min=0).sqrt()
    quats[~omitted] = smallest.flatten()
    return quats


def _shifts(bits: tuple[int, ...]) -> Tensor:
    return torch.tensor([sum(bits[i + 1 :]) for i in range(len(bits))])


def unpacked(words: Tensor, *bits: int) -> Tensor:
    """The words' low fields, highest first."""
    return words[:, None] >> _shifts(bits) & torch.tensor([2**n - 1 for n in bits])


def packed(fields: Tensor, *bits: int) -> Tensor:
    return (fields.long() << _shifts(bits)).sum(1)
