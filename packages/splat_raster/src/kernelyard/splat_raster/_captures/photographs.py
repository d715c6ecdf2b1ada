"""Poses for bare photographs, by structure from motion."""

import hashlib
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pycolmap
import torch

from .._runtime import staging
from . import colmap
from .pictures import size_of
from .shots import Survey

_LEAST_PHOTOGRAPHS, _FEATURE_SIDE = 3, 1600
_MOST_FOR_ALL_PAIRS = 150  # more are taken to be in the order that they were shot in


def _reconstruct(files: Sequence[Path], scratch: Path, token: Any) -> Any:
    database, folder, threads = scratch / "database.db", files[0].parent, torch.get_num_threads()
    # Without tags that tell cameras apart, each frame of a video would get a lens of its own.
    alike = len(set(map(size_of, files))) == 1 and not all(
        pycolmap.infer_camera_from_image(file).has_prior_focal_length for file in files[:3]
    )
    pycolmap.extract_features(
        database, folder, [file.name for file in files],
        pycolmap.CameraMode.SINGLE if alike else pycolmap.CameraMode.AUTO,
        extraction_options={"max_image_size": _FEATURE_SIDE, "num_threads": min(threads, 8)},
        cancellation_token=token,
    )  # fmt: skip
    few = len(files) <= _MOST_FOR_ALL_PAIRS
    match = pycolmap.match_exhaustive if few else pycolmap.match_sequential
    match(database, {"num_threads": threads}, cancellation_token=token)
    options = {"num_threads": threads, "min_model_size": _LEAST_PHOTOGRAPHS, "random_seed": 0}
    models = pycolmap.incremental_mapping(
        database, folder, scratch, options, cancellation_token=token
    )
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def _find_poses(files: Sequence[Path], model: Path) -> None:
    folder, token = files[0].parent, pycolmap.CancellationToken()
    warnings.warn(f"{folder}: finding the poses of {len(files)} photographs", stacklevel=2)
    # On a thread of its own, so that this one can hear Ctrl-C.
    with staging(model) as scratch, colmap.quietly(), ThreadPoolExecutor(1) as pool:
        try:
            found = pool.submit(_reconstruct, files, scratch, token).result()
        finally:
            token.cancel()
        if found is None:
            raise ValueError(f"{folder}: no poses were found; the photographs must overlap more")
        (scratch / "best").mkdir()
        found.write(scratch / "best")
        shutil.rmtree(model, ignore_errors=True)
        (scratch / "best").replace(model)


def read(files: Sequence[Path], workspace: Path | None) -> Survey:
    folder = files[0].parent
    if len(files) < _LEAST_PHOTOGRAPHS:
        raise ValueError(
            f"{folder}: finding poses takes three photographs, and it has {len(files)}"
        )
    listing = repr([(file.name, file.stat().st_size) for file in files])
    with tempfile.TemporaryDirectory() as temporary:
        model = (workspace or Path(temporary)) / hashlib.sha256(listing.encode()).hexdigest()[:12]
        if not colmap.suffix_in(model):
            _find_poses(files, model)
        return colmap.read(model, folder)
