"""`evaluate`: a model's classes beside those that tiles already have."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import torch

from .._plugin import choose_device
from .._runtime import Group, Ranks, some_of
from .blocks import Predictor, progress_bar
from .classes import CODES, IGNORED, Rules, is_labelled
from .maps import Maps, checked_picture
from .model import Model, as_model, files_of
from .opening import PathName, open_all, own_share
from .scores import Scores
from .spool import Column, Tile, scratch_file

_UNLABELLED, _SCORED, _TRAINED_ON = range(3)


def _confusion(
    tile: Tile, predictions: Column, truths: np.ndarray, founds: np.ndarray
) -> np.ndarray:
    """`truths` and `founds` [CODES] give the class that each counts as, on either side."""
    counts = np.zeros(CODES**2, np.int64)
    for run in tile.all_runs():
        truth = truths[tile.stored(run)["code"]]
        found = founds[predictions.read(run.first, run.size)["code"]]
        counts += np.bincount((truth * CODES + found)[truth != IGNORED], minlength=CODES**2)
    return counts.reshape(CODES, CODES)


def evaluate(
    model: Model | PathName,
    tiles: PathName | Iterable[PathName],
    *,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    picture: PathName | None = None,
    unit: str | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    group: Group | None = None,
) -> Scores:
    """Scores the model on every point of classified tiles, under the rules it was trained with.

    A tile that is not classified is left out with a warning. If all are, that is a ValueError.

    Args:
        merge: further merges, both of the tiles' classes and of the model's.
        ignore: further classes whose points are not scored. Predicting one is still a mistake.
        picture: a .png file for the confusion matrix, and maps of the first few tiles.
        unit, device, progress: as for `train`.
        group: processes that share the tiles. Each gets the scores of all.
    """
    ranks, rules, device = Ranks(group), Rules.checked(merge, ignore), choose_device(device)
    inputs, model = files_of(model), as_model(model)
    sources = open_all(tiles, unit)
    paths = [source.file.path for source in sources]
    picture = checked_picture(picture, inputs=inputs + paths)
    as_trained, founds = model._rules.table(), rules.merged()
    is_ignored = (as_trained == IGNORED) | np.isin(np.arange(CODES), rules.ignore)
    truths = np.where(is_ignored, IGNORED, rules.table()[as_trained])

    own = own_share(sources, ranks)
    predictor, maps = Predictor(model, device), Maps(paths if picture else [])
    confusion = torch.zeros(CODES, CODES, dtype=torch.int64, device=device)
    outcomes = torch.full([len(sources)], _UNLABELLED, device=device)
    points = sum(sources[number].file.count for number in own)
    with progress_bar(points, shown=progress and ranks.rank == 0) as bar:
        for number in own:
            with scratch_file() as scratch:
                tile = sources[number].read(model.voxel, scratch)
                if not is_labelled(tile.class_counts):
                    bar.update(tile.file.count)
                    continue
                outcomes[number] = _TRAINED_ON if tile.fingerprint in model._trained_on else _SCORED
                predictions = predictor.predict(tile, bar.update)
                confusion += torch.from_numpy(_confusion(tile, predictions, truths, founds)).to(
                    device
                )
                maps.draw(number, tile, predictions, truths=truths, founds=founds)
    ranks.add_up([confusion, outcomes])

    def names(*wanted: int) -> list[str]:
        return [str(path) for path, x in zip(paths, outcomes.tolist(), strict=True) if x in wanted]

    scored = names(_SCORED, _TRAINED_ON)
    if unlabelled := names(_UNLABELLED):
        reason = (
            f"{some_of(unlabelled)}: not classified (no class but 0, 1 and noise), so not scored"
        )
        if not scored:
            raise ValueError(reason)
        warnings.warn(reason, stacklevel=2)
    if not confusion.any():
        raise ValueError(f"{some_of(scored)}: every class is ignored, so nothing is scored")
    if seen := names(_TRAINED_ON):
        warnings.warn(f"{some_of(seen)}: trained on, so the scores flatter the model", stacklevel=2)
    total = sum(source.file.count for source in sources if str(source.file.path) in scored)
    trained = set(founds[list(model.classes)].tolist())
    scores = Scores(confusion.cpu().numpy(), trained, scored, total - int(confusion.sum()))
    if picture:
        maps.save(picture, ranks, device, scores)
    return scores
