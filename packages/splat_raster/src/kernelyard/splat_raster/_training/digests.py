"""Telling captures apart, so that a checkpoint resumes only on its own."""

import ctypes
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from .._captures.capture import View, pictures_of


class Digests(NamedTuple):
    """Of a run's training views. Each is a SHA-256, in hexadecimal. Format 1 has only the first."""

    views: str
    """Of the background, and of the views' names, sizes and poses."""
    pixels: str | None
    intrinsics: str | None

    def require_same(self, own: "Digests") -> None:
        """Raises ValueError unless a stored state's digests agree with a run's `own`."""
        if self.views != own.views:
            raise ValueError("state: it is of other pictures, poses or sizes than this run's")
        if self.pixels not in (None, own.pixels):
            raise ValueError(
                "state: it is of other pictures than this run's: their masks or pixels differ"
            )
        if self.intrinsics not in (None, own.intrinsics):
            raise ValueError(
                "state: it is of other cameras than this run's: their intrinsics differ"
            )


def digest_of_views(views: Sequence[View], background: object) -> str:
    digest = hashlib.sha256(repr(background).encode())
    for view in views:
        digest.update(repr((view.name, view.image.shape, view.camera.viewmats.tolist())).encode())
    return digest.hexdigest()


def digest_of_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        whole = tensor.cpu().contiguous()
        # A tensor offers its bytes only through NumPy, which a Trainer does without.
        digest.update(ctypes.string_at(whole.data_ptr(), whole.nbytes))
    return digest.hexdigest()


def digest_of_pixels(views: Sequence[View]) -> str:
    def pictures() -> Iterator[Tensor]:
        for view in views:
            yield from pictures_of(view).values()
            view._let_go()

    return digest_of_tensors(pictures())


def digest_of_intrinsics(views: Sequence[View]) -> str:
    lenses = [(view.camera.model, view.camera.Ks.tolist()) for view in views]
    return hashlib.sha256(repr(lenses).encode()).hexdigest()
