"""Scenes on disk."""

import importlib.util
import os
from pathlib import Path

from ._scene import Gaussians


def load(path: str | os.PathLike[str]) -> Gaussians:
    """Reads a PLY file of Gaussians, plain or compressed, onto the CPU.

    The result has `sh`, log scales and logit opacities. A damaged file, or one that holds something
    else, raises ValueError.
    """
    if not importlib.util.find_spec("numpy"):  # the renderer itself needs only torch
        raise ImportError("load needs NumPy: install it, or this plugin's extra 'train'")
    from . import _ply_gaussians

    with Path(path).open("rb") as file:
        try:
            return _ply_gaussians.read(file)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
