"""Poses for bare photographs, by structure from motion."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from .._runtime import preparing, publishing
from . import colmap
from .colmap_library import require_pycolmap
from .folders import pictures_in
from .pictures import size_of
from .shots import Survey

_LEAST_PHOTOGRAPHS = 3


def _reconstruct(files: Sequence[Path], model: Path) -> None:
    """Runs reconstruction.py, which writes the folder `model` if it finds poses."""
    job = {
        "folder": str(files[0].parent),
        "names": [file.name for file in files],
        "same_size": len(set(map(size_of, files))) == 1,
        "min_model_size": _LEAST_PHOTOGRAPHS,
        "threads": torch.get_num_threads(),
        "model": str(model),
    }
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("reconstruction.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C then reaches only this process, which kills that one
    ) as program:
        assert program.stdin
        assert program.stdout
        try:
            print(json.dumps(job), file=program.stdin, flush=True)
            output = program.stdout.read().strip()
            status = program.wait()
        finally:
            program.kill()
            program.wait()
    if status:
        cause = f"it ended with status {status}"
        if output and status > 0:  # not a signal, so the last line is Python's error
            cause = output.splitlines()[-1]
        raise ValueError(f"{job['folder']}: pycolmap failed to find the poses: {cause}")


def _find_poses(files: Sequence[Path], model: Path) -> None:
    """Writes the folder `model`, whole or not at all."""
    folder = files[0].parent
    require_pycolmap(f"{folder}: finding poses")
    warnings.warn(f"{folder}: finding the poses of {len(files)} photographs", stacklevel=2)
    with preparing(model.parent) as scratch:
        best = scratch / "best"
        _reconstruct(files, best)
        if not best.exists():
            raise ValueError(f"{folder}: no poses were found; the photographs must overlap more")
        with publishing(model.parent):
            shutil.rmtree(model, ignore_errors=True)
            model.parent.mkdir(exist_ok=True)
            best.replace(model)


def _model_name(files: Sequence[Path]) -> str:
    """A model is named after its photographs, so that other photographs get a new one."""
    listing = repr([(file.name, file.stat().st_size) for file in files])
    return hashlib.sha256(listing.encode()).hexdigest()[:12]


def _read_model(model: Path, folder: Path) -> Survey:
    found = colmap.read(model, folder)
    return found._replace(shots=[shot._replace(way_up="stored") for shot in found.shots])


def kept_model(
    files: Sequence[Path], workspace: Path | None, for_scene: Path | None
) -> Path | None:
    """The model in `workspace` that was found for these photographs, if there is one."""
    if not (files and workspace):
        return None
    # Earlier releases counted renderings among the photographs. A checkpoint may need the model
    # that they named so, but a finished scene is older than its renderings.
    names = [_model_name(pictures_in(files[0].parent)), _model_name(files)]
    models = (workspace / name for name in (reversed(names) if for_scene else names))
    return next(filter(colmap.model_suffix, models), None)


def read(files: Sequence[Path], workspace: Path | None, for_scene: Path | None) -> Survey:
    """Finds the poses of one folder's photographs, unless `workspace` has them already.

    Args:
        for_scene: a trained scene that the poses must fit. New ones may not, so they come with a
            warning, and are not kept.
    """
    folder = files[0].parent
    if len(files) < _LEAST_PHOTOGRAPHS:
        raise ValueError(
            f"{folder}: finding poses takes three photographs, and it has {len(files)}"
        )
    if kept := kept_model(files, workspace, for_scene):
        return _read_model(kept, folder)
    if for_scene:
        workspace = None
        warnings.warn(
            f"{for_scene} has no record of its poses, so they are found anew. New poses have"
            " coordinates of their own and may not fit the scene, which makes scores and views"
            " wrong. Name the capture with the poses that it was trained on, or its --record",
            stacklevel=2,
        )
    with tempfile.TemporaryDirectory() as temporary:
        model = (workspace or Path(temporary)) / _model_name(files)
        _find_poses(files, model)
        return _read_model(model, folder)
