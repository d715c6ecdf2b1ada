"""Other projects' interfaces, on these kernels."""

from .._runtime import stand_in as _stand_in
from . import adder, adder_cuda

__all__ = ["adder", "adder_cuda", "install"]


def install() -> None:
    """Makes `import adder`, `from adder import adder` and `import adder_cuda` give these."""
    _stand_in("adder_cuda", adder_cuda, adder_cuda.__all__)
    for name in ("adder", "adder.adder"):
        _stand_in(name, adder, adder.__all__)
