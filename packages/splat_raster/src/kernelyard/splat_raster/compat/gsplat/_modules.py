"""Where gsplat keeps each name."""

from typing import Any

from . import (
    _contributions,
    _geometry,
    _programs,
    _stages,
    exporter,
    optimizers,
    relocation,
    rendering,
    strategy,
)
from ._missing import MISSING, refusal
from .strategy import _rows, ops

_WRAPPED = [
    *_stages.__all__,
    "adam",
    "proj",
    "quat_scale_to_covar_preci",
    "rasterize_to_indices_in_range",
]

# What gsplat's compiled kernels do. Only this is replaced in an installed gsplat.
KERNELS = [*_WRAPPED, "compute_relocation", "inject_noise_to_position", "rasterization"]

# A parent comes before its children.
_OFFERED = {
    "gsplat.compression": [],
    "gsplat.cuda": [],
    "gsplat.cuda._torch_impl": ["_eval_sh_bases_fast"],
    "gsplat.cuda._torch_impl_2dgs": [],
    "gsplat.cuda._wrapper": [*_WRAPPED, "RollingShutterType", "world_to_cam"],
    "gsplat.distributed": ["cli"],
    "gsplat.exporter": ["export_splats"],
    "gsplat.optimizers": ["SelectiveAdam"],
    "gsplat.optimizers.selective_adam": ["SelectiveAdam"],
    "gsplat.relocation": ["compute_relocation"],
    "gsplat.rendering": ["RollingShutterType", "rasterization", *_stages.__all__],
    "gsplat.strategy": ["DefaultStrategy", "MCMCStrategy", "Strategy"],
    "gsplat.strategy.base": ["Strategy"],
    "gsplat.strategy.default": ["DefaultStrategy"],
    "gsplat.strategy.mcmc": ["MCMCStrategy"],
    "gsplat.strategy.ops": [*ops.__all__, "_update_param_with_optimizer"],
    "gsplat.utils": ["normalized_quat_to_rotmat"],
    "gsplat.version": ["__version__"],
}
_NOT_AT_THE_TOP = ("gsplat.distributed", "gsplat.relocation", "gsplat.strategy.ops", "gsplat.utils")
_INNER = {module: [*names, *MISSING.get(module, [])] for module, names in _OFFERED.items()}
_TOP = {name for module in _INNER.keys() - _NOT_AT_THE_TOP for name in _INNER[module]}
MODULES = {"gsplat": sorted(_TOP - {"_eval_sh_bases_fast", "adam"}), **_INNER}


def everything() -> dict[str, Any]:
    """The values of all those names in 1.5.3, but for `__version__`."""
    sources = (
        _contributions,
        _geometry,
        _programs,
        _rows,
        _stages,
        exporter,
        ops,
        optimizers,
        relocation,
        rendering,
        strategy,
    )
    offered = {name: getattr(source, name) for source in sources for name in source.__all__}
    lacking = {
        name: refusal(name, feature)
        for names in MISSING.values()
        for name, feature in names.items()
    }
    return offered | lacking
