"""Gaussians as every file holds them."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._runtime import require_shape, require_tensors
from .._scene import FIRST_HARMONIC, Gaussians
from .marks import Marks

MAX_GAUSSIANS = 2**28
_LEAST_OPACITY = 1e-6  # quantised opacities of 0 and 1 occur, and have no finite logit
LEAST_LOG_SCALE = -20.0  # stands for a scale of 0
_MAX_LOGIT = 100  # stands for an infinite one
BLOCK_ROWS = 2**14  # worked on at a time, so that the whole scene is never copied
_MORTON_BITS = 20  # for each axis


class Stored(NamedTuple):
    """One scene in float32 on the CPU, with log scales and logit opacities. `sh` is [N, K, 3]."""

    means: Tensor
    quats: Tensor
    scales: Tensor
    opacities: Tensor
    sh: Tensor
    marks: Marks = Marks()

    @classmethod
    def empty(cls, count: int, degree: int, marks: Marks) -> "Stored":
        """Room for a scene, for `filled_by`."""
        means, quats, scales, opacities, sh = (
            torch.empty(count, *shape, dtype=torch.float32, device="cpu")
            for shape in ([3], [4], [3], [], [(degree + 1) ** 2, 3])
        )
        return cls(means, quats, scales, opacities, sh, marks)

    def filled_by(self, decode: Callable[[slice], "Stored"]) -> "Stored":
        """Overwrites each run of rows with what `decode` gives for it."""
        count = len(self.means)
        for first in range(0, count, BLOCK_ROWS):
            run = slice(first, min(first + BLOCK_ROWS, count))
            for whole, part in zip(self.tensors(), decode(run).tensors(), strict=True):
                whole[run] = part
        return self

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        return self.means, self.quats, self.scales, self.opacities, self.sh

    def gaussians(self) -> Gaussians:
        return Gaussians(
            self.means,
            self.quats,
            self.scales,
            self.opacities,
            sh=self.sh,
            log_scales=True,
            logit_opacity=True,
        ).marked(antialiased=self.marks.antialiased, origin=self.marks.origin)

    def rows(self, rows: Tensor | slice) -> "Stored":
        means, quats, scales, opacities, sh = (x[rows] for x in self.tensors())
        return Stored(means, quats, scales, opacities, sh, self.marks)

    def blocks(self, order: Tensor | None = None) -> Iterator["Stored"]:
        """Runs of the Gaussians, in their own order or this one. An empty scene has one run."""
        for first in range(0, max(1, len(self.means)), BLOCK_ROWS):
            run = slice(first, first + BLOCK_ROWS)
            yield self.rows(run if order is None else order[run])

    def finite(self) -> Tensor:
        """[N]: whether all of a Gaussian's values are finite."""
        values = (torch.column_stack([*b.tensors()[:4], b.sh.flatten(1)]) for b in self.blocks())
        return joined(([run.isfinite().all(1)] for run in values), len(self.means))[0]

    def only_finite(self) -> "Stored":
        """The scene without the Gaussians that are not finite, of which it warns."""
        kept = self.finite()
        if broken := int((~kept).sum()):
            warnings.warn(f"{broken} Gaussians are not finite, and are left out", stacklevel=3)
        return self.rows(kept) if broken else self

    def for_quantising(self, degree: int) -> "Stored":
        """The scene with unit quaternions, only finite Gaussians, and harmonics up to `degree`."""
        if self.sh.shape[1] > (degree + 1) ** 2:
            warnings.warn(f"the format drops harmonics above degree {degree}", stacklevel=2)
        count = len(self.means)
        return Stored(
            self.means,
            joined(([as_units(run).float()] for run in self.quats.split(BLOCK_ROWS)), count)[0],
            self.scales.clamp(min=LEAST_LOG_SCALE),
            self.opacities.clamp(-_MAX_LOGIT, _MAX_LOGIT),
            self.sh[:, : (degree + 1) ** 2],
            self.marks,
        ).only_finite()


class Loaded(NamedTuple):
    scene: Stored
    format_name: str
    files: list[Path]
    """All that the scene was read from."""


def as_stored(gaussians: Gaussians) -> Stored:
    """Checks a user's scene, and converts it. Harmonics beyond a whole degree are dropped."""
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians: expected Gaussians, got {type(gaussians).__name__}")
    if gaussians.covars is not None:
        raise ValueError("covars: files hold quats and scales, so the Gaussians must have those")
    if (gaussians.colors is None) == (gaussians.sh is None):
        raise ValueError("colors, sh: expected exactly one of them")
    require_tensors(means=gaussians.means)
    count = gaussians.means.shape[-2] if gaussians.means.dim() > 1 else 1

    def field(name: str, *row_shape: int | None) -> Tensor:
        """The field, checked to be [N, *row_shape]. None stands for any number of harmonics."""
        tensor = getattr(gaussians, name)
        require_tensors(**{name: tensor})
        harmonics = tensor.shape[-2] if tensor.dim() > 1 else 1
        require_shape(name, tensor, count, *(harmonics if n is None else n for n in row_shape))
        return tensor.detach().to("cpu", torch.float32)

    means, quats, scales = field("means", 3), field("quats", 4), field("scales", 3)
    opacities = means.new_ones(count) if gaussians.opacities is None else field("opacities")
    if gaussians.opacities is None or not gaussians.logit_opacity:
        opacities = as_logits(opacities)
    sh = as_dc(field("colors", 3)) if gaussians.sh is None else field("sh", None, 3)
    if gaussians.sh_rest is not None:
        sh = torch.cat([sh, field("sh_rest", None, 3)], 1)
    if not sh.shape[1]:
        raise ValueError("sh: expected at least one coefficient")
    if not gaussians.log_scales:
        scales = scales.abs().log().clamp(min=LEAST_LOG_SCALE)
    marks = Marks(antialiased=gaussians.antialiased, origin=gaussians.origin)
    return Stored(means, quats, scales, opacities, sh[:, : math.isqrt(sh.shape[1]) ** 2], marks)


def joined(runs: Iterable[Sequence[Tensor]], rows: int) -> list[Tensor]:
    """Concatenates the runs' first tensors, their second ones and so on, each into `rows` or fewer.

    Keeping the runs for `torch.cat` would leave each in a hole among the large temporaries of the
    next, and the heap would grow to several times the scene's size.
    """
    wholes: list[Tensor] = []
    ends: list[int] = []
    for run in runs:
        if not wholes:
            wholes, ends = [part.new_empty(rows, *part.shape[1:]) for part in run], [0] * len(run)
        for number, part in enumerate(run):
            wholes[number][ends[number] : ends[number] + len(part)] = part
            ends[number] += len(part)
    return [whole[:end] for whole, end in zip(wholes, ends, strict=True)]


def require_count(count: int) -> None:
    """Refuses a file's number of rows before any memory is taken for them."""
    if count > MAX_GAUSSIANS:
        raise ValueError(f"it claims {count} points; the limit is {MAX_GAUSSIANS}")


def as_units(quats: Tensor) -> Tensor:
    """In float64, where no length overflows. One of length 0 becomes NaN."""
    return quats.double() / quats.double().norm(dim=1, keepdim=True)


def as_logits(opacities: Tensor) -> Tensor:
    return opacities.logit(_LEAST_OPACITY)


def as_dc(rgb: Tensor) -> Tensor:
    """The harmonics [N, 1, 3] of degree 0 that give these colours [N, 3]."""
    return (rgb[:, None] - 0.5) / FIRST_HARMONIC


def as_rgb(sh: Tensor) -> Tensor:
    """The colours [N, 3] of the harmonics of degree 0 alone."""
    return 0.5 + FIRST_HARMONIC * sh[:, 0]


def morton_order(means: Tensor) -> Tensor:
    """An order that keeps neighbours together, so that their values pack well.

    It goes by the ranks of the coordinates, since one far floater would take most of the bits.
    """
    codes = torch.zeros(len(means), dtype=torch.int64, device="cpu")
    for axis, coordinates in enumerate(means.T):
        ranks = coordinates.argsort(stable=True).argsort()
        cells = (ranks << _MORTON_BITS) // max(1, len(means))
        for bit in range(_MORTON_BITS):
            codes |= ((cells >> bit) & 1) << (3 * bit + 2 - axis)
    return codes.argsort(stable=True)
