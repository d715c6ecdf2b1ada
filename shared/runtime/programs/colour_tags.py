"""How a video's numbers stand for colours, in FFmpeg's names and in the numbers of H.273."""

from typing import Any, NamedTuple

BT709 = 1
UNSPECIFIED = 2
BT601 = 6
BT2020 = 9
LIMITED_RANGE, FULL_RANGE = 1, 2


class _Matrix(NamedTuple):
    in_swscale: int
    red: float  # its weight in luma
    blue: float


_MATRICES = {
    BT709: _Matrix(1, 0.2126, 0.0722),
    4: _Matrix(4, 0.30, 0.11),  # FCC
    5: _Matrix(5, 0.299, 0.114),  # BT.470 BG, which is the same matrix as BT.601
    BT601: _Matrix(5, 0.299, 0.114),
    7: _Matrix(7, 0.212, 0.087),  # SMPTE 240M
    BT2020: _Matrix(9, 0.2627, 0.0593),
}
# Under these, an sRGB picture looks as it should. HDR, log and wide colour are not among them.
_USUAL_PRIMARIES = (BT709, UNSPECIFIED, 4, 5, BT601, 7)
_USUAL_TRANSFERS = (BT709, UNSPECIFIED, 4, 5, BT601, 7, 13)
_LEAST_HD_WIDTH, _MOST_SD_HEIGHT = 1280, 576


def matrix_for(stated: int, *, width: int, height: int) -> int:
    """The colour matrix that a player uses. If none is stated, it goes by the frames' size."""
    if stated in _MATRICES:
        return stated
    return BT709 if width >= _LEAST_HD_WIDTH or height > _MOST_SD_HEIGHT else BT601


def in_swscale(matrix: int) -> int:
    return _MATRICES[matrix].in_swscale


def luma_weights(matrix: int) -> tuple[float, float]:
    """Red's and blue's."""
    return _MATRICES[matrix][1:]


class ColourTags(NamedTuple):
    """The defaults suit sRGB pictures, which players expect under HD video's matrix."""

    colorspace: int = BT709
    color_range: int = LIMITED_RANGE
    color_primaries: int = BT709
    color_trc: int = BT709

    @classmethod
    def like(cls, frame: Any) -> "ColourTags":
        """The tags for a new video that is to look as this decoded frame does."""
        tags = cls(*(getattr(frame, name) for name in cls._fields))
        if frame.format.is_rgb or frame.format.has_palette:
            return cls() if tags.is_like_srgb else cls.of_colour_space(*tags[2:])
        if tags.colorspace not in (*_MATRICES, UNSPECIFIED):
            return tags._replace(
                colorspace=matrix_for(UNSPECIFIED, width=frame.width, height=frame.height)
            )
        return tags

    @classmethod
    def of_colour_space(cls, primaries: int, transfer: int) -> "ColourTags":
        """The tags for RGB in this colour space."""
        return cls(BT2020 if primaries == BT2020 else BT709, LIMITED_RANGE, primaries, transfer)

    @property
    def is_like_srgb(self) -> bool:
        return self.color_primaries in _USUAL_PRIMARIES and self.color_trc in _USUAL_TRANSFERS


SRGB = ColourTags()
