"""Registers the drop-ins under their originals' import names."""

from .._runtime import stand_in
from . import diff_gaussian_rasterization
from ._install_gsplat import install_gsplat


def install(*, gsplat_version: str | None = None) -> None:
    """Makes `import gsplat` and `import diff_gaussian_rasterization` give these kernels.

    Call it before anything imports names from them. If gsplat itself is installed, only its
    kernels are replaced, by that version's conventions. An unknown version raises ImportError.

    Args:
        gsplat_version: the conventions to follow, such as "1.4". An installed gsplat of another
            version is then hidden. With none installed, the default is "1.5.3".
    """
    install_gsplat(gsplat_version)
    inria = diff_gaussian_rasterization
    stand_in("diff_gaussian_rasterization", inria, inria.__all__)
