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

from .._runtime import staging
from . import colmap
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
    warnings.warn(f"{folder}: finding the poses of {len(files)} photographs", stacklevel=2)
    with staging(model.parent) as scratch:
        best = scratch / "best"
        _reconstruct(files, best)
        if not best.exists():
            raise ValueError(f"{folder}: no poses were found; the photographs must overlap more")
        shutil.rmtree(model, ignore_errors=True)
        model.parent.mkdir(exist_ok=True)
        best.replace(model)


def read(files: Sequence[Path], workspace: Path | None) -> Survey:
    """Finds the poses of one folder's photographs, unless `workspace` has them already."""
    folder = files[0].parent
    if len(files) < _LEAST_PHOTOGRAPHS:
        raise ValueError(
            f"{folder}: finding poses takes three photographs, and it has {len(files)}"
        )
    # A model is named after its photographs, so that other photographs get a new one.
    listing = repr([(file.name, file.stat().st_size) for file in files])
    with tempfile.TemporaryDirectory() as temporary:
        model = (workspace or Path(temporary)) / hashlib.sha256(listing.encode()).hexdigest()[:12]
        if not colmap.model_suffix(model):
            _find_poses(files, model)
        return colmap.read(model, folder)
