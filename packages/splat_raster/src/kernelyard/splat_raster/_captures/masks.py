"""Reading a mask, in any of the forms that people save one in."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._runtime import FileError
from .._runtime.programs.pictures import open_picture
from .orientation import Turn, fits
from .shots import Lens, Size

_WHITE = 255
_MOST_LABELS = 64  # a mask whose levels all lie below this numbers its regions, as with 0 and 1


def _not_black(image: Image.Image) -> Image.Image:
    """White where the mask is opaque, if it has holes, and otherwise where it is bright."""
    planes = np.atleast_3d(np.asarray(image))
    if image.has_transparency_data and planes[..., -1].min() <= _WHITE // 2:
        levels = planes[..., -1]
    else:
        colours = planes[..., :-1] if image.has_transparency_data else planes
        levels = np.maximum.reduce(list(np.moveaxis(colours, 2, 0)))  # pure blue is not black
    peak = int(levels.max())
    # Half way, a threshold is clear of a JPEG's ripples and follows a soft edge.
    return Image.fromarray(levels > (0 if peak < _MOST_LABELS else peak // 2))


def read_mask(file: Path, lens: Lens, size: Size, *, turn: Turn | None, invert: bool) -> Tensor:
    """Returns [H, W] bool of this size: the pixels whose whole area counts.

    Args:
        turn: what brings its photograph, the other way up, to the way that the lens sees it.
            Programs that make masks drop the orientation tag, whether they obey it or not.
    """
    with open_picture(file) as picture:
        width, height = picture.size
        if fits((width, height), lens):
            mask = _not_black(picture.decode(upright=False))
        elif fits((picture.header.width, picture.header.height), lens):
            mask = _not_black(picture.decode(upright=True))
        elif turn is not None and fits((height, width), lens):
            mask = _not_black(picture.decode(upright=False)).transpose(turn)
        else:
            shape = f"the shape of its picture, whose camera is {lens.width}x{lens.height}"
            raise FileError(file, f"this mask is {width}x{height}, which is not {shape}")
    shares = torch.from_numpy(np.array(mask.convert("L").resize(size, Image.Resampling.BOX)))
    return shares == (0 if invert else _WHITE)
