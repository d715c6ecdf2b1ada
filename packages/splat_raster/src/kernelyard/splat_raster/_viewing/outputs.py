"""Writing rendered pictures, which are [H, W, C] uint8. Importing this module imports Pillow."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .._captures.capture import View
from .._captures.renderings import rendering_tags
from .._rendering.pictures import as_bytes, camera_for, picture
from .._runtime import replacing
from .._runtime.programs.frames import FrameFolder
from .._runtime.programs.pictures import as_image
from .._scene import Gaussians

PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp")
VIDEO_ENDINGS = (".mp4", ".mov", ".mkv")
ARRAY_ENDING = ".npy"
OPAQUE_ENDINGS = (".jpg", ".jpeg", *VIDEO_ENDINGS)
_PICTURE_QUALITY = 95  # of the lossy formats, out of 100
_VIDEO_QUALITY = 18  # H.264's constant rate factor
_FRAMES_PER_SECOND = 30
_MAX_COMPARED_VIEWS = 4


def save_picture(path: Path, image: Tensor) -> None:
    with replacing(path) as unfinished:
        as_image(image).save(unfinished, quality=_PICTURE_QUALITY, exif=rendering_tags())


def checked_folder(
    path: Path, stems: Sequence[str], *, inputs: Collection[Path], overwrite: bool
) -> FrameFolder:
    return FrameFolder(path, stems, inputs=inputs, overwrite=overwrite, exif=rendering_tags())


def save_folder(folder: FrameFolder, images: Iterable[Tensor]) -> None:
    with folder.writing() as save:
        for number, image in enumerate(images):
            save(number, image)


def save_video(
    path: Path, images: Iterable[Tensor], *, width: int, height: int, rate: int | None
) -> None:
    from .._runtime.programs import video_writer  # only videos need PyAV

    in_colour = (image.expand(-1, -1, 3).contiguous() for image in images)
    rate = rate or _FRAMES_PER_SECOND
    video_writer.save_video(
        path, in_colour, width=width, height=height, rate=rate, quality=_VIDEO_QUALITY
    )


def save_array(path: Path, frames: Iterable[Tensor], count: int) -> None:
    """Writes `count` float frames of one shape as a NumPy array, a frame at a time."""
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        for number, frame in enumerate(frames):
            if number == 0:
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, *frame.shape)}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(frame.cpu().numpy().astype("<f4").tobytes())


def side_by_side(
    gaussians: Gaussians, views: Sequence[View], background: Sequence[float]
) -> Tensor:
    """A few evenly spaced views, one above another: each photograph, and then its rendering."""
    count = min(len(views), _MAX_COMPARED_VIEWS)
    rows = []
    for number in range(count):
        view = views[number * len(views) // count]
        camera = camera_for(gaussians, view.camera, view.origin)
        rendering = as_bytes(picture(gaussians, camera, background))
        rows.append(torch.cat([view.image, rendering], 1))
    width = max(row.shape[1] for row in rows)
    pad = torch.nn.functional.pad
    return torch.cat([pad(row, (0, 0, 0, width - row.shape[1])) for row in rows])
