"""The points and pairs of a Stratified Transformer's four stages, and tiles of a LiDAR survey."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernelyard.pointops_rpe import PairPlan

from ..harness import shared_file

PAIR_COUNTS = {"S0": 3_457_261, "S1": 1_006_495, "S2": 285_679, "S3": 77_975}
_UNITS_PER_CM = 0.000797  # puts points 50 cm apart at the spacing that the windows suit


def stage_batch(stage: int) -> list[Tensor]:
    """The stage's points, where each cloud ends, and its sparse keys."""
    with np.load(shared_file("data/pointops_rpe/bench_stages.npz")) as arrays:
        return [torch.from_numpy(arrays[f"{n}{stage}"]) for n in ("xyz", "offset", "sparse_idx")]


def stage_plan(stage: int, xyz: Tensor, offset: Tensor, sparse: Tensor) -> PairPlan:
    return PairPlan.from_windows(xyz, offset, 0.16 * 2**stage, 0.01 * 2**stage, sparse_idx=sparse)


def large_plan(workload: str, device: torch.device) -> PairPlan:
    if workload == "long rows":
        with np.load(shared_file("data/pointops_rpe/room_scan1.npz")) as arrays:
            xyz = torch.from_numpy(arrays["xyz"]).to(device)
        return PairPlan.from_windows(xyz, torch.tensor([len(xyz)]), 0.16, 0.01)
    xyz, offset, sparse = (x.to(device) for x in stage_batch(0))
    starts = len(xyz) * torch.arange(10, device=device)[:, None]
    return stage_plan(
        0, xyz.repeat(10, 1), (starts + offset).flatten(), (starts + sparse).flatten()
    )


class Tile(NamedTuple):
    xyz: Tensor  # in the network's units, from the tile's own corner
    features: Tensor
    labels: Tensor


def survey_tiles(device: torch.device) -> list[Tile]:
    with np.load(shared_file("data/pointops_rpe/lidarhd_50cm.npz")) as arrays:
        data = {name: torch.from_numpy(x.astype(np.int64)).to(device) for name, x in arrays.items()}
    columns = [data["intensity"] / 1000, data["return_number"] / 4, data["number_of_returns"] / 4]
    features, tiles = torch.stack(columns, 1), []
    for number in data["tile"].unique():
        rows = data["tile"] == number
        centimetres = data["xyz_cm"][rows].double()
        xyz = ((centimetres - centimetres.amin(0)) * _UNITS_PER_CM).float()
        tiles.append(Tile(xyz, features[rows], data["label"][rows]))
    return tiles
