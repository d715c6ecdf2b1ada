"""COLMAP's text files, as it writes them and as people trim and edit them.

Only what training needs is read. Keypoints, tracks and errors may be absent, or at odds.
"""

import json
import math
import re
import warnings
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from .colmap_library import require_pycolmap
from .points import as_colours
from .shots import Lens, Shot, Survey

_MAX_LINE = 2**26  # characters: room for a million keypoints
_HEADER_LINES = 10
_STATED_COUNT = re.compile(r"# Number of \w+: ([0-9]{1,12})")
_IMAGE_NUMBERS = 9  # before an image's name: its id, a quaternion, a translation and its camera
_KEYPOINT_NUMBERS = 3
_POINT_NUMBERS = 7  # that are used: its id, its place and its colour
_UNDECODED = "\N{REPLACEMENT CHARACTER}"

Number = TypeVar("Number", int, float)


class _Line(NamedTuple):
    file: Path
    number: int
    text: str

    def fault(self, reason: str) -> ValueError:
        return ValueError(f"{self.file.name}, line {self.number}: {reason}")

    def numbers(
        self, words: Sequence[str], kind: Callable[[str], Number], meaning: str
    ) -> list[Number]:
        try:
            return list(map(kind, words))
        except ValueError:
            raise self.fault(f"expected {meaning}, got {' '.join(words)!r:.80}") from None


def _float(word: str) -> float:
    """Windows prints what is not a number as -nan(ind), or as 1.#QNAN."""
    return math.nan if "nan(" in word or ".#" in word else float(word)


def _is_number(word: str) -> bool:
    try:
        _float(word)
    except ValueError:
        return False
    return True


def _all_lines(file: Path) -> Iterator[_Line]:
    with file.open("rb") as stream:
        encoding = json.detect_encoding(stream.read(4))  # PowerShell writes UTF-16
    with file.open(encoding=encoding, errors="replace") as stream:
        for number, text in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
            line = _Line(file, number, text.strip())
            if len(text) == _MAX_LINE:
                raise line.fault(f"it is longer than the limit of {_MAX_LINE} characters")
            yield line


def _lines(file: Path) -> Iterator[_Line]:
    """Those that are neither empty nor comments."""
    return (line for line in _all_lines(file) if line.text and not line.text.startswith("#"))


def _note_shortfall(file: Path, count: int) -> None:
    """A file that is cut between lines still parses. It may also be trimmed on purpose."""
    for _, line in zip(range(_HEADER_LINES), _all_lines(file), strict=False):
        if (stated := _STATED_COUNT.match(line.text)) and count < int(stated[1]):
            message = f"{file} lists {count} of the {int(stated[1])} that it states; is it cut off?"
            warnings.warn(message, stacklevel=2)


def _camera(line: _Line) -> tuple[int, Lens]:
    words = line.text.partition("#")[0].split()
    if len(words) < 4:
        raise line.fault("expected an id, a model, a width, a height and parameters")
    pycolmap, model = require_pycolmap(), words[1].upper()
    if model == "INVALID" or model not in pycolmap.CameraModelId.__members__:
        raise line.fault(f"{words[1]!r:.40} is not one of COLMAP's camera models")
    (camera_id,) = line.numbers(words[:1], int, "a camera's id")
    width, height = line.numbers(words[2:4], float, "a width and a height")
    if not (width.is_integer() and height.is_integer()):
        raise line.fault(f"expected a size in whole pixels, got {width} by {height}")
    parameters = line.numbers(words[4:], _float, "numbers")
    example = pycolmap.Camera.create_from_model_name(0, model, 1, 1, 1)
    if len(parameters) != len(example.params):
        raise line.fault(f"{model} takes {example.params_info}; got {len(parameters)} numbers")
    return camera_id, Lens(model, int(width), int(height), tuple(parameters))


def _cameras(file: Path) -> dict[int, Lens]:
    lenses: dict[int, Lens] = {}
    for line in _lines(file):
        camera_id, lens = _camera(line)
        if lenses.setdefault(camera_id, lens) != lens:
            raise line.fault(f"an earlier line has another camera {camera_id}")
    return lenses


def _lists_keypoints(line: _Line, *, follows_an_image: bool) -> bool:
    """Tells the two kinds of line in images.txt by their looks, since either may be left out."""
    words = line.text.split()
    if not (_is_number(words[0]) and _is_number(words[-1])):
        return False
    if len(words) == _IMAGE_NUMBERS + 1:  # a name such as 0001, or keypoints that were cut short
        return not (words[0].isdigit() and words[_IMAGE_NUMBERS - 1].isdigit())
    if follows_an_image or not words[0].isdigit() or words[-1] == "-1":
        return True
    # Where an image is due, nine numbers or fewer are one that has lost its end.
    return len(words) > _IMAGE_NUMBERS and len(words) % _KEYPOINT_NUMBERS == 0


def _viewmat(line: _Line, words: Sequence[str]) -> Tensor:
    w, x, y, z, *translation = line.numbers(words, _float, "a quaternion and a translation")
    if not (0 < w * w + x * x + y * y + z * z < math.inf and all(map(math.isfinite, translation))):
        raise line.fault("its pose is not finite, or its quaternion is zero")
    # COLMAP's own arithmetic gives the bits that a checkpoint knows its capture by.
    rotation = require_pycolmap().Rotation3d(np.array([x, y, z, w]))
    rotation.normalize()
    viewmat = np.eye(4)
    viewmat[:3, :3], viewmat[:3, 3] = rotation.matrix(), translation
    return torch.from_numpy(viewmat)


def _image(line: _Line, lenses: dict[int, Lens]) -> Shot:
    *words, name = line.text.split(maxsplit=_IMAGE_NUMBERS)
    if len(words) < _IMAGE_NUMBERS:
        raise line.fault("expected an id, a quaternion, a translation, a camera's id and a name")
    image_id, camera_id = line.numbers([words[0], words[-1]], int, "an image's and a camera's id")
    if camera_id not in lenses:
        raise line.fault(f"its camera, {camera_id}, is not in cameras.txt")
    if _UNDECODED in name:
        raise line.fault(f"the name of its image {image_id} is not UTF-8")
    if name[0] == name[-1] == '"':
        name = name[1:-1]
    return Shot(name, (), lenses[camera_id], _viewmat(line, words[1:-1]))


def _images(file: Path, lenses: dict[int, Lens]) -> list[Shot]:
    shots: list[Shot] = []
    after_image = 0  # the number of the line that follows the last image
    second_line = 0  # the one that COLMAP would take for keypoints, whatever it holds
    for line in _lines(file):
        if _lists_keypoints(line, follows_an_image=line.number == after_image):
            continue
        after_image = line.number + 1
        shots.append(_image(line, lenses)._replace(unread_by_format_1=line.number == second_line))
        if line.number != second_line:
            second_line = line.number + 1
    _note_shortfall(file, len(shots))
    return shots


def _points(file: Path) -> tuple[Tensor | None, Tensor | None]:
    """In the order of their ids."""
    numbers = array("d")
    for line in _lines(file):
        words = line.text.split(maxsplit=_POINT_NUMBERS)[:_POINT_NUMBERS]
        if len(words) < _POINT_NUMBERS:
            raise line.fault("expected an id, a place and a colour")
        numbers.extend(line.numbers(words, _float, "an id, a place and a colour"))
    rows = torch.from_numpy(np.array(numbers)).view(-1, _POINT_NUMBERS)
    _note_shortfall(file, len(rows))
    is_placed = rows[:, 1:4].isfinite().all(1)
    if lost := int((~is_placed).sum()):
        warnings.warn(f"{file}: left out {lost} of its points for not being finite", stacklevel=2)
    rows = rows[is_placed]
    if not len(rows):
        return None, None
    rows = rows[rows[:, 0].argsort(stable=True)]
    levels = rows[:, 4:].nan_to_num(0)
    return rows[:, 1:4].contiguous(), as_colours(levels, are_whole=not levels.frac().any())


def names_in(file: Path) -> list[str]:
    """Of a file that has a picture's name on each line."""
    return [line.text for line in _lines(file)]


def read(folder: Path) -> Survey:
    """The shots have no files yet."""
    shots = _images(folder / "images.txt", _cameras(folder / "cameras.txt"))
    points = folder / "points3D.txt"
    return Survey(shots, *_points(points)) if points.is_file() else Survey(shots)
