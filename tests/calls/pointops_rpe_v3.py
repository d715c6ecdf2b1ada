"""The arguments of pointops_rpe's entries that work on a grid's cells."""

import torch

from kernelyard.pointops_rpe import NeighbourTable, Patches, PointTransformerV3, SubmanifoldConv

POINTS, CHANNELS = 6, 4
ENTRIES = (
    "NeighbourTable", "Patches", "PointTransformerV3", "SubmanifoldConv", "curve_codes",
    "neighbour_indices", "patch_attention", "patch_bias", "segment_reduce", "serialize",
    "submanifold_conv",
)  # fmt: skip
MODEL = {
    "in_channels": CHANNELS,
    "stride": (2,),
    **dict.fromkeys(["enc_depths", "enc_num_head"], (1, 1)),
    **dict.fromkeys(["enc_channels", "enc_patch_size"], (4, 4)),
    **dict.fromkeys(["dec_depths", "dec_num_head"], (1,)),
    **dict.fromkeys(["dec_channels", "dec_patch_size"], (4,)),
}


def serves(name):
    return name.removeprefix("reference.").partition(".")[0] in ENTRIES


def arguments(name):
    cells, offset = torch.arange(3 * POINTS).view(POINTS, 3) // 3, torch.tensor([POINTS])
    table, patches = (
        NeighbourTable.from_cells(cells),
        Patches.from_order(None, offset, 4, cells=cells),
    )
    known = {
        **MODEL,
        **{"cells": cells, "offset": offset, "batch": torch.zeros(POINTS, dtype=torch.int64)},
        **{"out_channels": CHANNELS, "patch_size": 4, "depth": 3, "device": "cpu"},
        "features": torch.rand(POINTS, CHANNELS),
        "weight": torch.rand(CHANNELS, 3, 3, 3, CHANNELS),
        "qkv": torch.rand(POINTS, 3, 1, 16),
        "bounds": torch.tensor([0, 2, POINTS]),
        "steps": torch.eye(3, dtype=torch.int64),
        "indices": table.indices(),
        "patches": patches,
        "table": torch.rand(9, 1) if "patch_" in name else table,
        "NeighbourTable": lambda: table,
        "Patches": lambda: patches,
        "SubmanifoldConv": lambda: SubmanifoldConv(CHANNELS, CHANNELS),
        "PointTransformerV3": lambda: PointTransformerV3(**MODEL),
    }
    if name != "PointTransformerV3":
        known["order"] = torch.arange(POINTS)
    return known
