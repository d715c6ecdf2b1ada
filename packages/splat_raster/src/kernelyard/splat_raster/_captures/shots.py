"""What a capture's files say, before any picture is read."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._runtime import some_of

# Metashape's and RealityCapture's lens, which COLMAP lacks: fx, fy, cx, cy, k1 to k4, p1 and p2.
FOUR_RADIAL_TERMS = "FOUR_RADIAL_TERMS"
PANORAMA = "EQUIRECTANGULAR"  # 360 by 180 degrees, whatever its parameters

Size = tuple[int, int]  # width and height


class Lens(NamedTuple):
    """A camera's intrinsics and distortion, in one of COLMAP's models or `FOUR_RADIAL_TERMS`."""

    model: str
    width: int
    height: int
    parameters: tuple[float, ...]

    def needs_pycolmap(self) -> bool:
        """A transforms.json's lens does not, if it is undistorted, a panorama or of four terms."""
        if self.model == PANORAMA:
            return False
        is_plain = self.model == "FULL_OPENCV" and self.parameters[4:] == (0,) * 8
        return not is_plain and not (self.model == FOUR_RADIAL_TERMS and len(self.parameters) == 10)


class Shot(NamedTuple):
    """A photograph that has a pose."""

    name: str
    files: Sequence[Path]
    """The picture at each size that it has on disk. Empty if it is missing."""
    lens: Lens
    viewmat: Tensor
    """[4, 4] float64, from the world to the camera."""
    held_out: bool = False
    """Whether it is for testing. A reader sets this only where the capture itself says so."""
    listed: Literal["train", "test", "unused"] | None = None
    """What the capture's lists of names make of it, if it has any."""
    mask: Path | None = None
    """A reader sets this only where the capture names the file, which may be missing."""
    way_up: Literal["stored", "by size", "unknown"] = "by size"
    """What tells whether its pose obeys its orientation tag. Poses that we find never do, and a
    lens that took its size from the picture cannot tell."""
    unread_by_format_1: bool = False

    @classmethod
    def without_pose(cls, name: str, files: Sequence[Path] = ()) -> "Shot":
        return cls(name, files, Lens("", 0, 0, ()), torch.empty(0))


class Survey(NamedTuple):
    """What every reader returns. The points are float64, in the capture's own world."""

    shots: list[Shot]
    points: Tensor | None = None
    colors: Tensor | None = None
    sources: Sequence[Path] = ()
    """The capture's other files, and the places of those that it names but lacks."""
    unposed: Sequence[Path] = ()
    """Bare photographs. Until their poses have been found, there are no shots."""
    video: Path | None = None
    """The video that the capture is. Until its frames have been taken, there are no pictures."""
    owner: object = None
    """Keeps a temporary folder of its pictures for as long as it lives."""
    passed_over: Sequence[Path] = ()
    """The photographs of a folder whose poses came from a file under an unusual name. Poses that
    were found and kept for them outrank that file, since a scene or a checkpoint may need them."""
    points_unread_by_format_1: bool = False

    def pictures(self) -> list[Shot]:
        """The shots, or for bare photographs, shots without poses."""
        bare = (Shot.without_pose(file.name, [file]) for file in self.unposed)
        return [shot._replace(way_up="stored") for shot in bare] or self.shots

    def files(self) -> list[Path]:
        """Everything that belongs to the capture, and so must not be written to."""
        return [*self.sources, *self.unposed, *(file for shot in self.shots for file in shot.files)]


def note_left_out(path: Path, names: Sequence[str], reason: str) -> None:
    """Warns of pictures that are not used, if there are any."""
    if names:
        warnings.warn(f"{path}: left out {reason}: {some_of(names)}", stacklevel=2)
