"""Filling COLMAP's database with the photographs' features, and with their matches."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pycolmap

from .messages import Job, Progress, tell
from .pairs import Rows, pairs_to_match

FEATURE_SIDE = 1600  # pixels; larger photographs are scaled down to find features
_MAX_FEATURE_THREADS = 8
# COLMAP's own doubles a photograph's size and keeps 8,192 features, which takes many times as long.
_LIGHT_FEATURES = {"first_octave": 0, "max_num_features": 2000, "peak_threshold": 0.003}
_PHOTOGRAPHS_A_BATCH = 16
_PAIRS_A_BATCH = 200

Item = TypeVar("Item")


def _in_batches(stage: str, items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    """pycolmap says nothing of its progress within a call."""
    for start in range(0, len(items), size):
        tell(Progress(stage, start, len(items)))
        yield items[start : start + size]


def find_features(job: Job, database: Path, *, light: bool) -> None:
    # Without tags that tell cameras apart, each frame of a video would get a lens of its own.
    one_camera = job.same_size and not all(
        pycolmap.infer_camera_from_image(Path(job.folder, name)).has_prior_focal_length
        for name in job.names[:3]
    )
    camera_mode = pycolmap.CameraMode.SINGLE if one_camera else pycolmap.CameraMode.AUTO
    pycolmap.Database.open(database).close()
    pycolmap.import_images(database, job.folder, camera_mode, job.names)  # batches share cameras
    options = {
        "max_image_size": FEATURE_SIDE,
        "num_threads": min(job.threads, _MAX_FEATURE_THREADS),
        "sift": _LIGHT_FEATURES if light else {},
    }
    for names in _in_batches("features", job.names, _PHOTOGRAPHS_A_BATCH):
        pycolmap.extract_features(database, job.folder, names, extraction_options=options)


def _rename(database: Path, images: Sequence[Any], names: Sequence[str]) -> None:
    with pycolmap.Database.open(database) as tables:
        for image, name in zip(images, names, strict=True):
            image.name = name
            tables.update_image(image)


def match(job: Job, database: Path) -> None:
    with pycolmap.Database.open(database) as tables:
        images = sorted(tables.read_all_images(), key=lambda image: image.name)

        def descriptors_of(number: int) -> Rows:
            descriptors = tables.read_descriptors(images[number].image_id).data
            return np.asarray(descriptors, np.float32).reshape(-1, 128)

        pairs = pairs_to_match(len(images), descriptors_of)

    # A list of pairs cannot hold names with spaces. No file's name has a slash, as these do.
    names = [image.name for image in images]
    _rename(database, images, [f"n/{number}" for number in range(len(images))])
    listing = database.with_suffix(".pairs")
    for batch in _in_batches("matches", pairs, _PAIRS_A_BATCH):
        listing.write_text("".join(f"n/{one} n/{other}\n" for one, other in batch))
        pycolmap.match_image_pairs(
            database, {"num_threads": job.threads}, {"match_list_path": listing}
        )
    _rename(database, images, names)
