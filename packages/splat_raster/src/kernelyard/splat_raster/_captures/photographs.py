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

from .._runtime import preparing, publishing, require_libraries
from . import colmap
from .colmap_library import require_pycolmap
from .folders import pictures_in
from .pictures import size_of
from .progress import Show, stages
from .reconstruction.messages import GOOD_SHARE, Job, Progress, Verdict, heard
from .shots import Survey

_LEAST_PHOTOGRAPHS = 3


def _reconstruct(files: Sequence[Path], model: Path, show: Show) -> Verdict:
    """Runs the program `reconstruction`, which writes the folder `model` if it finds poses."""
    job = Job(
        folder=str(files[0].parent.absolute()),
        names=[file.name for file in files],
        same_size=len(set(map(size_of, files))) == 1,
        min_model_size=_LEAST_PHOTOGRAPHS,
        threads=torch.get_num_threads(),
        model=str(model.absolute()),
    )
    folders = [str(Path(__file__).parent), *sys.path]
    search_path = os.pathsep.join(str(Path(folder).absolute()) for folder in folders)
    verdict, last_words = Verdict(), ""
    with subprocess.Popen(
        [sys.executable, "-m", "reconstruction"],
        cwd=Path(__file__).parent,  # or a module in the user's folder could take its place
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": search_path},
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C then reaches only this process, which kills that one
    ) as program:
        assert program.stdin
        assert program.stdout
        try:
            print(json.dumps(job), file=program.stdin, flush=True)
            for line in program.stdout:
                message = heard(line)
                if isinstance(message, Progress):
                    show(*message)
                elif message:
                    verdict = message
                else:
                    last_words = line.strip() or last_words
            status = program.wait()
        finally:
            program.kill()
            program.wait()
    if status:
        cause = f"it ended with status {status}"
        if last_words and status > 0:  # not a signal, so the last line is Python's error
            cause = last_words
        raise ValueError(f"{files[0].parent}: pycolmap failed to find the poses: {cause}")
    return verdict


def _judge(source: Path, verdict: Verdict) -> None:
    if verdict.lacks_parallax:
        raise ValueError(
            f"{source}: no poses were found, since its pictures show no parallax. The camera must"
            " move around the subject; it is not enough to turn or zoom it, or to stand far off"
        )
    if not verdict.posed:
        raise ValueError(f"{source}: no poses were found; the pictures must overlap more")
    if verdict.agreement < GOOD_SHARE:
        doubt = f"they fit only {verdict.agreement:.0%} of the pairs of pictures that match"
    elif verdict.tear:
        doubt = f"those of {' and '.join(verdict.tear)} do not fit, though the two match closely"
    else:
        return
    warnings.warn(f"{source}: the poses that were found may be wrong, since {doubt}", stacklevel=2)


def _find_poses(found: Survey, model: Path, *, progress: bool) -> None:
    """Writes the folder `model`, whole or not at all."""
    files = found.unposed
    source, kind = (found.video, "frames") if found.video else (files[0].parent, "photographs")
    require_libraries("finding poses", "scipy", extra="train")
    require_pycolmap(f"{source}: finding poses")
    warnings.warn(f"{source}: finding the poses of {len(files)} {kind}", stacklevel=2)
    with preparing(model.parent) as scratch:
        best = scratch / "best"
        with stages(shown=progress) as show:
            verdict = _reconstruct(files, best, show)
        _judge(source, verdict)
        with publishing(model.parent):
            shutil.rmtree(model, ignore_errors=True)
            model.parent.mkdir(exist_ok=True)
            best.replace(model)


def _model_name(files: Sequence[Path]) -> str:
    """A model is named after its photographs, so that other photographs get a new one."""
    listing = repr([(file.name, file.stat().st_size) for file in files])
    return hashlib.sha256(listing.encode()).hexdigest()[:12]


def _read_model(model: Path, bare: Survey) -> Survey:
    found = colmap.read(model, bare.unposed[0].parent)
    shots = [shot._replace(way_up="stored") for shot in found.shots]
    return found._replace(shots=shots, video=bare.video, owner=bare.owner)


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


def read(
    found: Survey, workspace: Path | None, *, for_scene: Path | None, progress: bool
) -> Survey:
    """Finds the poses of one folder's photographs, unless `workspace` has them already.

    Args:
        for_scene: a trained scene that the poses must fit. New ones may not, so they come with a
            warning, and are not kept.
    """
    files = found.unposed
    folder = files[0].parent
    if len(files) < _LEAST_PHOTOGRAPHS:
        raise ValueError(
            f"{folder}: finding poses takes three photographs, and it has {len(files)}"
        )
    if kept := kept_model(files, workspace, for_scene):
        return _read_model(kept, found)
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
        _find_poses(found, model, progress=progress)
        return _read_model(model, found)
