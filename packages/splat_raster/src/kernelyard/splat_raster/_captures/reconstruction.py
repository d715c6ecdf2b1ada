"""Structure from motion, as a program: pycolmap takes seconds to stop, and a process does not.

It reads its job as one line of JSON, and writes the best model, if there is one. It imports nothing
of the package, and so not torch.
"""

import json
import os
import sys
import threading
from pathlib import Path

import pycolmap

_FEATURE_SIDE = 1600  # pixels; larger photographs are scaled down to find features
_MAX_FEATURE_THREADS = 8
_FATAL = 3  # the level of pycolmap's log that leaves it silent
_MOST_FOR_ALL_PAIRS = 150  # more photographs are matched only with their neighbours by name


def _reconstruct(
    folder: str, names: list[str], same_size: bool, min_model_size: int, threads: int, model: str
) -> None:
    scratch = Path(model).parent
    database = scratch / "database.db"
    # Without tags that tell cameras apart, each frame of a video would get a lens of its own.
    one_camera = same_size and not all(
        pycolmap.infer_camera_from_image(Path(folder, name)).has_prior_focal_length
        for name in names[:3]
    )
    camera_mode = pycolmap.CameraMode.SINGLE if one_camera else pycolmap.CameraMode.AUTO
    pycolmap.extract_features(
        database,
        folder,
        names,
        camera_mode,
        extraction_options={
            "max_image_size": _FEATURE_SIDE,
            "num_threads": min(threads, _MAX_FEATURE_THREADS),
        },
    )
    few = len(names) <= _MOST_FOR_ALL_PAIRS
    match = pycolmap.match_exhaustive if few else pycolmap.match_sequential
    match(database, {"num_threads": threads})
    options = {"num_threads": threads, "min_model_size": min_model_size, "random_seed": 0}
    if models := pycolmap.incremental_mapping(database, folder, scratch, options):
        Path(model).mkdir()
        max(models.values(), key=lambda found: found.num_reg_images()).write(model)


def _end_with_the_caller() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes
    os._exit(1)


if __name__ == "__main__":
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    pycolmap.logging.minloglevel = _FATAL
    _reconstruct(**job)
