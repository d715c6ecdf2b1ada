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

_FEATURE_SIDE = 1600
_MOST_FOR_ALL_PAIRS = 150  # more are taken to be in the order that they were shot in


def _reconstruct(
    folder: str, names: list[str], same_size: bool, least: int, threads: int, model: str
) -> None:
    scratch = Path(model).parent
    database = scratch / "database.db"
    # Without tags that tell cameras apart, each frame of a video would get a lens of its own.
    alike = same_size and not all(
        pycolmap.infer_camera_from_image(Path(folder, name)).has_prior_focal_length
        for name in names[:3]
    )
    pycolmap.extract_features(
        database, folder, names, pycolmap.CameraMode.SINGLE if alike else pycolmap.CameraMode.AUTO,
        extraction_options={"max_image_size": _FEATURE_SIDE, "num_threads": min(threads, 8)},
    )  # fmt: skip
    few = len(names) <= _MOST_FOR_ALL_PAIRS
    match = pycolmap.match_exhaustive if few else pycolmap.match_sequential
    match(database, {"num_threads": threads})
    options = {"num_threads": threads, "min_model_size": least, "random_seed": 0}
    if models := pycolmap.incremental_mapping(database, folder, scratch, options):
        Path(model).mkdir()
        max(models.values(), key=lambda found: found.num_reg_images()).write(model)


def _end_with_the_caller() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes
    os._exit(1)


if __name__ == "__main__":
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    pycolmap.logging.minloglevel = 3
    _reconstruct(**job)
