"""The commands' captures: as `train` records one, and as `eval` and `render` read it again."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from .._captures.capture import Capture
from .._captures.endings import POSES_ENDING
from .._captures.load import open_capture, read_capture, split, with_frames, with_poses
from .._captures.panoramas import view_names
from .._captures.shots import Shot, Survey
from .._records.matching import match
from .._records.record import Entry, Record, read_record
from .._records.store import Found, find_record
from .._runtime import FileError, require_apart, some_of
from .options import beside
from .reading import reading_from


def read_for_training(
    options: Namespace, *, outputs: Sequence[Path], poses: Path
) -> tuple[Capture, Record]:
    """Reads the capture, and records how while its files are as they were read.

    Args:
        outputs: all that the run writes, which must be none of the capture's files.
        poses: the folder that keeps the poses found for bare photographs.
    """
    reading = reading_from(options)
    found = open_capture(options.capture)
    require_apart(inputs=found.files(), outputs=outputs)
    found = with_poses(found, poses, progress=not options.quiet)
    shots = split(found.shots, reading.holdout, split_lists=reading.split_lists)
    capture = read_capture(options.capture, found, shots, reading)
    entries = [Entry.of(shot) for shot in shots if shot.files]
    origin = (capture.train or capture.test)[0].origin
    return capture, Record.of(reading._replace(origin=origin), entries)


def add_record_options(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--record", type=Path, metavar="FILE", help="of the training; by default the scene's own")
    add("--no-record", action="store_true", help="use the capture's own poses, split and size")


class Loaded(NamedTuple):
    capture: Capture
    trained_on: Collection[str] | None
    """The names of the views that the scene was trained on, if a record tells."""


def _record(options: Namespace) -> Found | None:
    if options.record:
        return Found(read_record(options.record)[0], options.record)
    capture = options.capture
    return find_record(options.scene, capture if capture.is_dir() else capture.parent)


class SceneCapture:
    """Making one reads no picture and finds no pose, so that `files` can be checked first."""

    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._reading = reading_from(options)
        self._survey = open_capture(options.capture)
        self._found = _record(options)
        self.files = [*self._survey.files(), *([self._found.file] if self._found else [])]

    def load(self, *, with_new_pictures: bool) -> Loaded:
        """Reads the pictures. `with_new_pictures` keeps those that were added since training."""
        options = self._options
        self._survey = self._with(with_frames)
        if not self._found:
            return Loaded(self._as_it_stands(), trained_on=None)
        record = self._found.record
        with warnings.catch_warnings():
            if options.no_record:  # it still tells which pictures were trained on
                warnings.simplefilter("ignore")
            known, new = match(options.capture, self._survey, record)
        trained_on = {name for shot in known if not shot.held_out for name in view_names(shot)}
        if options.no_record:
            return Loaded(self._as_it_stands(), trained_on)
        if not known:
            self._note_another_capture()
            return Loaded(self._as_it_stands(), trained_on=None)

        recorded = record.settings().items()
        reading = self._reading._replace(
            **{name: value for name, value in recorded if name not in options.given}
        )
        shots = self._split(known, new, with_new_pictures)
        return Loaded(read_capture(options.capture, self._survey, shots, reading), trained_on)

    def _with(self, step: Callable[..., Survey]) -> Survey:
        """Takes the step with what `train` has kept beside the scene."""
        scene, progress = self._options.scene, not self._options.quiet
        return step(self._survey, beside(scene, POSES_ENDING), for_scene=scene, progress=progress)

    def _split(self, known: list[Shot], new: list[Shot], with_new_pictures: bool) -> list[Shot]:
        options = self._options
        if options.given & {"holdout", "split_lists"}:
            own_tests = {shot.name for shot in self._survey.shots if shot.held_out}
            shots = [shot._replace(held_out=shot.name in own_tests) for shot in (*known, *new)]
            return split(shots, options.holdout, split_lists=options.split_lists)
        if with_new_pictures:
            return [*known, *new]
        if names := some_of([shot.name for shot in new if shot.listed != "unused"]):
            message = f"left out for being new since training (--holdout takes them in): {names}"
            warnings.warn(f"{options.capture}: {message}", stacklevel=2)
        return known

    def _note_another_capture(self) -> None:
        options = self._options
        fact = f"none of its pictures is among those that {options.scene} was trained with"
        if self._survey.unposed:
            raise FileError(options.capture, f"{fact}, so their poses in that scene are unknown")
        warnings.warn(f"{options.capture}: {fact}, so its own poses are used", stacklevel=2)

    def _as_it_stands(self) -> Capture:
        options = self._options
        survey = self._with(with_poses)
        shots = split(survey.shots, options.holdout, split_lists=options.split_lists)
        return read_capture(options.capture, survey, shots, self._reading)
