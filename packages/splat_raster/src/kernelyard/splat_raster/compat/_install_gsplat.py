"""Puts the drop-in under the name `gsplat`, with the conventions of one of its versions."""

import importlib
import importlib.metadata
import sys
from types import ModuleType

from .._runtime import not_among, stand_in
from . import gsplat
from .gsplat import _before_1_5, _before_1_5_3
from .gsplat._modules import KERNELS, MODULES, everything
from .gsplat.strategy._sums import update_state

# For each version, the modules whose names take the place of 1.5.3's, in order.
_CHANGES: dict[str, list[ModuleType]] = {
    "1.4.0": [_before_1_5_3, _before_1_5],
    "1.5.0": [_before_1_5_3],
    "1.5.1": [_before_1_5_3],
    "1.5.2": [_before_1_5_3],
    "1.5.3": [],
}
_DEFAULT = "1.5.3"
_SHORT_NAMES = {"1.4": "1.4.0", "1.5": _DEFAULT}
VERSIONS = tuple(sorted([*_CHANGES, *_SHORT_NAMES]))


def _offered(version: str) -> ModuleType:
    """All that the drop-in has for this version, in one namespace."""
    offered = ModuleType(gsplat.__name__)
    vars(offered).update(everything(), __version__=version)
    for module in _CHANGES[version]:
        vars(offered).update({name: getattr(module, name) for name in module.__all__})
    return offered


def _installed() -> tuple[str | None, bool]:
    """The version of the installed gsplat, if there is one, and whether it can be imported."""
    try:
        importlib.import_module("gsplat.rendering")
    except ImportError:
        try:
            version, importable = importlib.metadata.version("gsplat"), False
        except importlib.metadata.PackageNotFoundError:
            return None, False
    else:
        version, importable = getattr(sys.modules["gsplat"], "__version__", "of no version"), True
    return version.partition("+")[0], importable  # a wheel's tag, such as +pt24cu121, may follow


def _loaded_modules() -> list[str]:
    return [name for name in sys.modules if name.partition(".")[0] == "gsplat"]


def _replace_kernels(offered: ModuleType) -> None:
    """Changes the installed gsplat, and leaves it the rest of its Python."""
    # gsplat's modules import these names from one another, so each holds its own reference.
    for module in map(sys.modules.__getitem__, _loaded_modules()):
        for name in KERNELS:
            if name in vars(module) or name in MODULES.get(module.__name__, ()):
                setattr(module, name, getattr(offered, name))
    # The strategy's own sums wait for the GPU three times in every step.
    if strategies := sys.modules.get("gsplat.strategy.default"):
        strategies.DefaultStrategy._update_state = update_state


def install_gsplat(asked: str | None) -> None:
    if asked is not None and (not isinstance(asked, str) or asked not in VERSIONS):
        raise not_among("gsplat_version", asked, VERSIONS)
    installed, importable = _installed()
    if asked is None or (installed in _CHANGES and installed.startswith(asked)):
        version = installed or _DEFAULT
    else:
        version = _SHORT_NAMES.get(asked, asked)
    if version not in _CHANGES:
        raise ImportError(
            f"gsplat {version} is installed, and the drop-in knows only {', '.join(_CHANGES)}."
            " To hide it and follow one of those, give `gsplat_version` to `install`, or"
            " --gsplat-version to the launcher"
        )

    offered = _offered(version)
    if importable and version == installed:
        _replace_kernels(offered)
        return
    for name in _loaded_modules():
        del sys.modules[name]
    for name, names in MODULES.items():
        stand_in(name, offered, names)
