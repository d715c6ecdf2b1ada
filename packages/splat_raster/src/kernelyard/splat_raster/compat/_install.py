"""Registers the drop-ins under their originals' import names."""

import importlib
from types import ModuleType

from .._runtime import stand_in
from . import diff_gaussian_rasterization, fused_ssim, simple_knn
from ._install_gsplat import install_gsplat


def _replace_in(name: str, source: ModuleType) -> None:
    """An installed module keeps the other functions that its forks and later versions have."""
    try:
        module = importlib.import_module(name)
    except ImportError:
        if parent := name.rpartition(".")[0]:
            stand_in(parent, source, [])
        stand_in(name, source, source.__all__)
    else:
        vars(module).update({function: getattr(source, function) for function in source.__all__})


def install(*, gsplat_version: str | None = None) -> None:
    """Puts the drop-ins in place of gsplat, Inria's rasterizer, `simple_knn` and `fused_ssim`.

    Call it before anything imports names from them. If gsplat itself is installed, only its
    kernels are replaced, by that version's conventions. An unknown version raises ImportError.

    Args:
        gsplat_version: the conventions to follow, such as "1.4". An installed gsplat of another
            version is then hidden. With none installed, the default is "1.5.3".
    """
    install_gsplat(gsplat_version)
    inria = diff_gaussian_rasterization
    stand_in("diff_gaussian_rasterization", inria, inria.__all__)
    _replace_in("fused_ssim", fused_ssim)
    _replace_in("simple_knn._C", simple_knn)
