"""The arguments of the drop-ins for the packages that Pointcept imports."""

import torch

from kernelyard.pointops_rpe.compat import spconv, torch_points3d

POINTS, CHANNELS = 6, 4
PACKAGES = ("compat.flash_attn", "compat.pointcept_pointops", "compat.spconv", "compat.torch_")


def serves(name):
    is_from_pointops2 = name.endswith(("aggregation", "subtraction"))
    return name.startswith(PACKAGES) and not is_from_pointops2


def for_spconv(name):
    indices = torch.arange(POINTS).int()[:, None] * torch.tensor([0, 1, 1, 1]).int()
    grid = {"indices": indices, "spatial_shape": [POINTS] * 3, "batch_size": 1}
    sizes = {"in_channels": CHANNELS, "out_channels": CHANNELS, "kernel_size": 3}
    features = torch.rand(POINTS, CHANNELS)
    fine = spconv.SparseConvTensor(features, **grid)
    down = spconv.SparseConv3d(**sizes, indice_key="key")
    return {
        **grid,
        **sizes,
        **dict.fromkeys(["features", "feature"], features),
        "indice_key": "key",
        "input": down(fine) if "Inverse" in name else fine,
        "module": spconv.Identity(),
        "SparseConvTensor": lambda: fine,
        "Identity": spconv.Identity,
        "SparseSequential": spconv.SparseSequential,
        "SubMConv3d": lambda: spconv.SubMConv3d(**sizes),
        "SparseConv3d": lambda: down,
        "SparseInverseConv3d": lambda: spconv.SparseInverseConv3d(**sizes, indice_key="key"),
    }


def arguments(name):
    if "spconv" in name:
        return for_spconv(name)
    xyz, features = torch.rand(POINTS, 3), torch.rand(POINTS, CHANNELS)
    ends, zeros = torch.tensor([POINTS]), torch.zeros(POINTS, dtype=torch.int64)
    neighbours = torch.randint(-1, POINTS, (POINTS, 3))
    return {
        **dict.fromkeys(["xyz", "new_xyz", "y", "pos", "query_points", "support_points"], xyz),
        **dict.fromkeys(["feat", "input", "src"], features),
        **dict.fromkeys(["offset", "new_offset"], ends),
        **dict.fromkeys(["batch", "batch_x", "batch_y"], zeros),
        **dict.fromkeys(["index", "index_target", "index_refer"], zeros),
        **dict.fromkeys(["indptr", "cu_seqlens"], torch.tensor([0, POINTS])),
        **dict.fromkeys(["query", "key", "value"], torch.rand(POINTS, 2, CHANNELS)),
        **dict.fromkeys(["radius", "max_radius", "max_radio", "size", "point_influence"], 0.5),
        **dict.fromkeys(["num_inputs", "num_outputs", "num_features"], CHANNELS),
        **{"nsample": 3, "k": 3, "min_radius": 0.0, "dim": 0, "mode": "partial_dense"},
        "x": features if "points3d" in name else xyz,
        "idx": None if name.endswith("and_group") else neighbours,
        "neighbors": neighbours,
        "weight": torch.rand(CHANNELS) if "relation" in name else torch.rand(POINTS, 2),
        "qkv": torch.rand(POINTS, 3, 1, 16),
        "max_seqlen": POINTS,
        "KPConvLayer": lambda: torch_points3d.KPConvLayer(CHANNELS, CHANNELS, 0.5),
        "FastBatchNorm1d": lambda: torch_points3d.FastBatchNorm1d(CHANNELS),
    }
