"""Telling captures apart, so that a checkpoint resumes only on its own."""

import ctypes
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from .._arguments import as_colour
from .._captures.capture import Capture, View


class Digests(NamedTuple):
    """Of a run's training views. Each is a SHA-256, in hexadecimal."""

    views: str
    """Of the background, and of the views' names, sizes and poses."""
    pixels: str
    intrinsics: str


def digest_of_views(capture: Capture) -> str:
    digest = hashlib.sha256(repr(as_colour(capture.background)).encode())
    for view in capture.train:
        digest.update(repr((view.name, view.image.shape, view.camera.viewmats.tolist())).encode())
    return digest.hexdigest()


def digest_of_pixels(views: Sequence[View]) -> str:
    digest = hashlib.sha256()
    for view in views:
        image = view.image.cpu().contiguous()
        # A tensor offers its bytes only through NumPy, which a Trainer does without.
        digest.update(ctypes.string_at(image.data_ptr(), image.numel()))
    return digest.hexdigest()


def digest_of_intrinsics(views: Sequence[View]) -> str:
    lenses = [(view.camera.model, view.camera.Ks.tolist()) for view in views]
    return hashlib.sha256(repr(lenses).encode()).hexdigest()
