"""Which way up a picture's camera saw it. COLMAP ignores orientation tags, and others obey them."""

from PIL import Image

from .._runtime.programs.decoding import Picture
from .shots import Lens, Size

Turn = Image.Transpose
# For the tags that swap width and height: the turn from stored to upright, and the one back.
_SIDEWAYS_TURNS = {
    5: (Turn.TRANSPOSE, Turn.TRANSPOSE),
    6: (Turn.ROTATE_270, Turn.ROTATE_90),
    7: (Turn.TRANSVERSE, Turn.TRANSVERSE),
    8: (Turn.ROTATE_90, Turn.ROTATE_270),
}
_TURNING_TAGS = range(2, 9)


def fits(size: Size, lens: Lens) -> bool:
    """Whether a picture of this size has the lens's proportions, but for rounding."""
    width, height = size
    return abs(width * lens.height - height * lens.width) <= 1.5 * max(lens.width, lens.height)


def turn_to_lens(picture: Picture, lens: Lens) -> Turn | None:
    """Of a picture that its tag lays sideways: the turn from the form that the lens did not see."""
    if picture.exif_orientation not in _SIDEWAYS_TURNS:
        return None
    to_upright, to_stored = _SIDEWAYS_TURNS[picture.exif_orientation]
    return to_stored if fits(picture.size, lens) else to_upright


def is_in_doubt(picture: Picture, lens: Lens, *, lens_states_size: bool) -> bool:
    """Whether the picture has a tag that turns it, and its size cannot tell if that was obeyed."""
    if picture.exif_orientation not in _TURNING_TAGS:
        return False
    upright = picture.header.width, picture.header.height
    return not lens_states_size or (fits(picture.size, lens) and fits(upright, lens))
