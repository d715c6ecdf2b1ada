"""The files of models and checkpoints: a NumPy .npz of float32 arrays, and a description in JSON.

Nothing in one is pickled, so opening it runs no code.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.lib.format import read_array
from torch import Tensor

from .._runtime import FileError, replacing

VERSION = 1  # it also fixes the features and the network, to which the weights belong
_DESCRIPTION = "description.json"
_MAX_BYTES = 2**28
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
Kind = Literal["model", "checkpoint"]


def _format(kind: Kind) -> str:
    return f"kernelyard-points {kind}"


def write(
    path: Path, kind: Kind, description: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    text = json.dumps({"format": _format(kind), "version": VERSION, **description}, indent=1)
    with replacing(path) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text)
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, tensor.detach().cpu().numpy())


class Archive:
    """A file's description, and its arrays on request."""

    def __init__(self, path: Path, kind: Kind) -> None:
        self.path = path
        self.damaged = FileError(path, f"it is not a {kind} of kernelyard-points, or is damaged")
        with self._opened() as archive:
            is_small = sum(entry.file_size for entry in archive.infolist()) <= _MAX_BYTES
            description = json.loads(archive.read(_DESCRIPTION)) if is_small else None
        if not isinstance(description, dict) or description.get("format") != _format(kind):
            raise self.damaged
        self.description: dict[str, Any] = description
        if (version := self.description.get("version")) != VERSION:
            reason = f"its format has version {version}, and this release reads version {VERSION}"
            raise FileError(path, reason)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with self.path.open("rb") as file:
            try:
                yield zipfile.ZipFile(file)
            except _FAULTS:
                raise self.damaged from None

    def tensors(self, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The arrays of these names, which must have these shapes and be finite."""
        with self._opened() as archive:
            # Reading an entry whole checks its CRC before NumPy parses it.
            entries = {name: BytesIO(archive.read(f"{name}.npy")) for name in like}
            arrays = {
                name: read_array(entry, allow_pickle=False) for name, entry in entries.items()
            }
        for name, array in arrays.items():
            fits = array.shape == like[name].shape and array.dtype == np.float32
            if not (fits and np.isfinite(array).all()):
                raise self.damaged
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
