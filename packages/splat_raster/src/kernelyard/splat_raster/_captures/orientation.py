"""Which way up a picture's camera saw it. COLMAP ignores orientation tags, and others obey them."""

from PIL import Image

from .._runtime.programs.decoding import Picture
from .shots import Lens, Size

Turn = Image.Transpose


def fits(size: Size, lens: Lens) -> bool:
    """Whether a picture of this size has the lens's proportions, but for rounding."""
    width, height = size
    return abs(width * lens.height - height * lens.width) <= 1.5 * max(lens.width, lens.height)


def turn_to_lens(picture: Picture, lens: Lens) -> Turn | None:
    """Of a picture that its tag lays sideways: the turn from the form that the lens did not see."""
    if not picture.orientation.is_transposed:
        return None
    return picture.turn(to_upright=not fits(picture.size, lens))


def is_in_doubt(picture: Picture, lens: Lens, *, lens_states_size: bool) -> bool:
    """Whether the picture has a tag that turns it, and its size cannot tell if that was obeyed."""
    if picture.turn(to_upright=True) is None:
        return False
    upright = picture.header.width, picture.header.height
    return not lens_states_size or (fits(picture.size, lens) and fits(upright, lens))
