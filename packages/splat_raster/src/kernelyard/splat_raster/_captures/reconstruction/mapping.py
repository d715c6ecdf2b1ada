"""Trying COLMAP's two mappers, of which neither is safe alone, until a model is good."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pycolmap

from .checking import looks_flat, verdict_on
from .matching import find_features, match
from .messages import GOOD_SHARE, Job, Progress, Verdict, tell

_MOST_FOR_FULL_FEATURES = 20  # photographs; more get them only if light ones fail
_GLOBAL_ITERATIONS = 20  # of each bundle adjustment


def _incremental(job: Job, database: Path, options: dict[str, Any]) -> Any:
    posed = itertools.count(3)  # it starts from a pair
    total = len(job.names)
    tell(Progress("poses", 0, total))
    # By default it adjusts everything each time that the model has grown by a tenth.
    thrift = {
        "ba_global_frames_ratio": 1.4,
        "ba_global_points_ratio": 1.4,
        "ba_global_max_refinements": 2,
        "ba_global_max_num_iterations": 30,
        "ba_local_max_num_iterations": 10,
    }
    return pycolmap.incremental_mapping(
        database,
        job.folder,
        database.parent / "incremental",
        options | thrift,
        next_image_callback=lambda: tell(Progress("poses", min(next(posed), total), total)),
    )


def _global(job: Job, database: Path, options: dict[str, Any]) -> Any:
    tell(Progress("poses, all at once", 0, 1))
    with pycolmap.Database.open(database) as tables:
        knows_lenses = all(camera.has_prior_focal_length for camera in tables.read_all_cameras())
    if not knows_lenses:
        pycolmap.calibrate_view_graph(database)
    adjustment = {"ceres": {"solver_options": {"max_num_iterations": _GLOBAL_ITERATIONS}}}
    options = options | {"mapper": {"bundle_adjustment": adjustment}}
    return pycolmap.global_mapping(database, job.folder, database.parent / "global", options)


def _models(job: Job, database: Path) -> Iterator[Any]:
    """Each mapper's largest."""
    options = {"num_threads": job.threads, "min_model_size": job.min_model_size, "random_seed": 0}
    for mapper in (_incremental, _global):
        if models := mapper(job, database, options):
            yield max(models.values(), key=lambda model: model.num_reg_images())


class _Merit(NamedTuple):
    """Better models sort later. A part that is right is worth more than a whole that is not."""

    mostly_agrees: bool
    is_mostly_posed: bool
    is_in_one_piece: bool
    weight: float

    @classmethod
    def of(cls, verdict: Verdict, job: Job) -> "_Merit":
        return cls(
            mostly_agrees=verdict.agreement >= GOOD_SHARE,
            is_mostly_posed=verdict.posed >= GOOD_SHARE * len(job.names),
            is_in_one_piece=verdict.posed > 0 and not verdict.tear,
            weight=verdict.posed * verdict.agreement,
        )


def best_model(job: Job) -> tuple[Any | None, Verdict]:
    best, verdict = None, Verdict()
    merit = _Merit.of(verdict, job)
    for light in (False,) if len(job.names) <= _MOST_FOR_FULL_FEATURES else (True, False):
        database = Path(job.model).with_name("light.db" if light else "full.db")
        find_features(job, database, light=light)
        match(job, database)
        for model in _models(job, database):
            its_verdict = verdict_on(model, database)
            if (its_merit := _Merit.of(its_verdict, job)) > merit:
                best, verdict, merit = model, its_verdict, its_merit
            if all(merit):
                break
        if merit.mostly_agrees and merit.is_mostly_posed:
            break  # more features would seldom mend a tear that both mappers made
        if best is None and looks_flat(database):
            return None, Verdict(lacks_parallax=True)
    return best, verdict
