"""Registers the drop-ins under their originals' import names."""

import importlib
import sys

from .._runtime import stand_in
from . import diff_gaussian_rasterization, gsplat

_STAGES = [name for name in gsplat.__all__ if name != "rasterization"]
# The modules from which gsplat's users import each name. gsplat.rendering also imports the stages,
# and keeps its own, since gsplat's other renderers call them.
_GSPLAT_MODULES = {
    "gsplat": gsplat.__all__,
    "gsplat.rendering": ["rasterization"],
    "gsplat.cuda": [],
    "gsplat.cuda._wrapper": _STAGES,
}


def install() -> None:
    """Makes `import gsplat` and `import diff_gaussian_rasterization` give these kernels.

    Call it before anything imports names from them. If gsplat itself is installed, only the
    functions of `compat.gsplat` are replaced, so that its strategies and exporters still work.
    """
    inria = diff_gaussian_rasterization
    stand_in("diff_gaussian_rasterization", inria, inria.__all__)
    try:
        modules = {name: importlib.import_module(name) for name in _GSPLAT_MODULES}
    except ImportError:
        for name, names in _GSPLAT_MODULES.items():
            stand_in(name, gsplat, names)
        vars(sys.modules["gsplat"])["__version__"] = "1.5.3"
        return
    for name, names in _GSPLAT_MODULES.items():
        for function in names:
            if function != "RollingShutterType":  # the rest of gsplat compares with its own enum
                setattr(modules[name], function, getattr(gsplat, function))
