"""Making the views of a capture's shots, on several threads."""

import functools
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from .._arguments import SSIM_WINDOW
from .._runtime import blaming, some_of
from .._runtime.programs.pictures import note_first_frames_only, without_decoder_warnings
from .._scene import Cameras
from .capture import View
from .coordinates import Coordinates
from .fisheyes import without_dark_surround
from .lenses import stand_ins_for
from .panoramas import view_name
from .pictures import Photograph, read_photograph
from .reading import Reading
from .resampling import StandIn
from .shots import Shot, note_left_out
from .spool import Spool, Spooled

_MAX_THREADS = 8
_CACHED_LENSES = 8  # each holds two floats a pixel


def _camera(shot: Shot, stand_in: StandIn, coordinates: Coordinates) -> Cameras:
    width, height = stand_in.width, stand_in.height
    if min(width, height) < SSIM_WINDOW:
        least = f"{SSIM_WINDOW}x{SSIM_WINDOW}"
        raise ValueError(f"only {width}x{height} pixels are left; the least is {least}")
    viewmat = coordinates.viewmat(shot.viewmat)
    if stand_in.rotation is not None:
        viewmat = stand_in.rotation @ viewmat
    if not viewmat.float().isfinite().all():
        raise ValueError("its pose is not finite")
    return Cameras(
        viewmat.float(), stand_in.intrinsics, width, height, stand_in.model, coordinates.near
    )


def _view(shot: Shot, photograph: Photograph, stand_in: StandIn, coordinates: Coordinates) -> View:
    camera = _camera(shot, stand_in, coordinates)
    image, alpha, mask = without_dark_surround(stand_in.resample(photograph.pixels), stand_in)
    name = view_name(shot, stand_in.face)
    return View(name, image, camera, alpha=alpha, mask=mask, origin=coordinates.origin)


def _note_masked_out(path: Path, names: Sequence[str], *, of: int, reading: Reading) -> None:
    if len(names) == of:
        ignored, other_way = ("white", "use") if reading.masks == "invert" else ("black", "invert")
        raise ValueError(
            f"{path}: its masks leave no pixel of any picture, since {ignored} is ignored;"
            f" set the option masks to {other_way!r} or 'ignore'"
        )
    note_left_out(path, names, "for having a mask that leaves no pixel")


def _note_doubtful_tags(path: Path, names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"{path}: the orientation tag of {some_of(names)} is ignored, as COLMAP ignores it."
            " If the poses were made from upright pictures, save those upright and without the tag",
            stacklevel=2,
        )


def views_of(
    path: Path, shots: Sequence[Shot], reading: Reading, coordinates: Coordinates
) -> list[tuple[Shot, View]]:
    """Reads shots whose pictures are there, in their order. `path` is only for messages."""
    cached_stand_ins_for = functools.lru_cache(_CACHED_LENSES)(stand_ins_for)
    crop_fisheyes = reading.fisheye == "crop"
    animated: list[Path] = []
    doubtful: list[str] = []

    def read(shot: Shot) -> Sequence[View | Spooled]:
        photograph = read_photograph(shot, reading)
        if photograph.is_animated:
            animated.append(photograph.file)
        if photograph.has_doubtful_tag:
            doubtful.append(shot.name)
        with blaming(photograph.file):
            cameras = cached_stand_ins_for(shot.lens, photograph.size, crop_fisheyes=crop_fisheyes)
            views = [_view(shot, photograph, camera, coordinates) for camera in cameras]
        return spool.keep([view for view in views if view.mask is None or view.mask.any()])

    pool = ThreadPoolExecutor(min(_MAX_THREADS, torch.get_num_threads()))
    with Spool(len(shots)) as spool, without_decoder_warnings():
        try:
            kept = list(zip(shots, pool.map(read, shots), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)  # after an error or Ctrl-C, the rest are not read
        loaded = [(shot, spool.restore(view)) for shot, views in kept for view in views]
    note_first_frames_only(sorted(animated))
    _note_doubtful_tags(path, sorted(doubtful))
    masked_out = [shot.name for shot, views in kept if not views]
    _note_masked_out(path, masked_out, of=len(shots), reading=reading)
    return loaded
