"""Marking the pictures that we draw, so that none is ever taken for a photograph."""

import glob
from pathlib import Path

from PIL import ExifTags, Image

from .._runtime import FileError
from .._runtime.programs.pictures import open_picture, without_decoder_warnings
from .endings import SHEET_ENDING

VIEW_PREFIX = "render_"  # of a rendering of a photograph's view
_SOFTWARE = "kernelyard-splat"


def rendering_tags() -> bytes:
    """The EXIF block of every picture that the command writes."""
    tags = Image.Exif()
    tags[ExifTags.Base.Software] = _SOFTWARE
    return tags.tobytes()


def _has_a_renderings_name(file: Path) -> bool:
    """Earlier releases wrote no tags, and editors drop them."""
    if file.suffix == ".png" and file.name.startswith(VIEW_PREFIX):
        photograph = glob.escape(file.stem.removeprefix(VIEW_PREFIX))
        return any(file.parent.glob(f"{photograph}.*"))
    return file.name.endswith(SHEET_ENDING)


def is_rendering(file: Path) -> bool:
    try:
        with without_decoder_warnings(), open_picture(file) as picture:
            is_tagged = picture.software == _SOFTWARE
    except FileError:  # whoever reads it will say what is wrong
        is_tagged = False
    return is_tagged or _has_a_renderings_name(file)
