"""Registers the drop-ins under their originals' import names."""

import importlib
import importlib.util
import sys
from types import ModuleType

import torch

from .._runtime import stand_in
from . import (
    flash_attn,
    pointcept_pointops,
    pointops,
    pointops2_cuda,
    spconv,
    torch_cluster,
    torch_geometric,
    torch_points3d,
    torch_points_kernels,
    torch_scatter,
)

# Each package's drop-in, and the names that it gives each of its modules. A parent comes first.
_WHERE_ABSENT: dict[str, tuple[ModuleType, dict[str, list[str]]]] = {
    "flash_attn": (
        flash_attn,
        {"": flash_attn.__all__, ".flash_attn_interface": flash_attn.__all__},
    ),
    "pointops": (pointcept_pointops, {"": pointcept_pointops.__all__}),
    "spconv": (
        spconv,
        {
            "": [],
            ".pytorch": [name for name in spconv.__all__ if name != "is_spconv_module"],
            ".pytorch.modules": ["SparseModule", "SparseSequential", "is_spconv_module"],
        },
    ),
    "torch_cluster": (torch_cluster, {"": torch_cluster.__all__}),
    "torch_geometric": (
        torch_geometric,
        {"": [], ".nn": ["voxel_grid"], ".nn.pool": ["voxel_grid"], ".utils": ["scatter"]},
    ),
    "torch_points3d": (
        torch_points3d,
        {
            "": [],
            ".core": [],
            ".core.common_modules": ["FastBatchNorm1d"],
            ".modules": [],
            ".modules.KPConv": [],
            ".modules.KPConv.kernels": ["KPConvLayer"],
        },
    ),
    "torch_points_kernels": (torch_points_kernels, {"": torch_points_kernels.__all__}),
    "torch_scatter": (torch_scatter, {"": torch_scatter.__all__}),
}
PACKAGES = ["pointops2", "pointops2_cuda", *_WHERE_ABSENT]


def _is_installed(package: str) -> bool:
    """A bare folder of the name, such as a source checkout, does not count."""
    if sys.modules.get(package) is not None:
        return True
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None


def _complete_torch_geometric() -> None:
    """Gives an installed PyTorch Geometric our `voxel_grid`, if it has no kernel for its own."""
    try:
        pool = importlib.import_module("torch_geometric.nn.pool")
    except (ImportError, OSError):  # the program will hear of it, if it needs the package at all
        return
    origin = torch.zeros(1, 3, dtype=torch.float32, device="cpu")
    try:
        pool.voxel_grid(pos=origin, size=1.0, batch=origin[:, 0].long())
    except ImportError:
        for name in ("torch_geometric.nn", "torch_geometric.nn.pool"):
            vars(sys.modules[name])["voxel_grid"] = torch_geometric.voxel_grid


def install() -> None:
    """Puts the drop-ins in place. Call it before a model's imports.

    `pointops2` and `pointops2_cuda` are always replaced. Each of the other packages that
    Pointcept's models import gets its drop-in only if it is not installed.
    """
    stand_in("pointops2_cuda", pointops2_cuda, pointops2_cuda.__all__)
    stand_in("pointops2", pointops, [])
    stand_in("pointops2.pointops", pointops, pointops.__all__)
    # PyTorch Geometric looks for torch_scatter and torch_cluster as it is imported. It must not
    # find the drop-ins, or it would call functions of theirs that we lack.
    if _is_installed("torch_geometric"):
        _complete_torch_geometric()
    for package, (source, modules) in _WHERE_ABSENT.items():
        if not _is_installed(package):
            for suffix, names in modules.items():
                stand_in(package + suffix, source, names)
