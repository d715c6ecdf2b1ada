"""The depth of colour in files that do not state it."""

from torch import Tensor

_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1, 2**32 - 1)
_MOST_OF_SHARES = 2  # floats in 0..1 may overshoot


def white_of(levels: Tensor, *, are_whole: bool) -> float:
    """The level of white, by the levels' range. Their type cannot tell: scanners put 8 bits in 16.

    Args:
        are_whole: whether they were stored as integers, and so are not in 0..1 already.
    """
    most = float(levels.nan_to_num(0, posinf=0).max()) if levels.numel() else 0
    if most <= _MOST_OF_SHARES and not are_whole:
        return 1
    return next((white for white in _WHITES if most <= white), most)
