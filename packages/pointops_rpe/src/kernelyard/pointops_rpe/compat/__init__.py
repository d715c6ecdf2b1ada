"""Other projects' interfaces, on these kernels."""

from .._runtime import stand_in as _stand_in
from . import pointops, pointops2_cuda
from ._window_attention import WindowAttention

__all__ = ["WindowAttention", "install", "pointops", "pointops2_cuda"]


def install() -> None:
    """Makes `import pointops2.pointops` and `import pointops2_cuda` give these kernels."""
    _stand_in("pointops2_cuda", pointops2_cuda, pointops2_cuda.__all__)
    _stand_in("pointops2", pointops, [])
    _stand_in("pointops2.pointops", pointops, pointops.__all__)
