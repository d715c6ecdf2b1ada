"""The splatting workloads."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from kernelyard.splat_raster import Cameras, Gaussians, load

from ..harness import shared_file

NEAR_PLANE = 0.2
# Gaussians, and the picture's side as a multiple of 1080p's. G scenes grow in both together.
SYNTHETIC = {
    "S100k": (100_000, 1.0),
    "S1M": (1_000_000, 1.0),
    "S3M": (3_000_000, 1.0),
    "tiny": (200, 1 / 30),
    "G2.5M": (2_500_000, 1.0),
    "G10M": (10_000_000, 2.0),
    "G20M": (20_000_000, 8**0.5),
}
# For the hardware limit: how many pairs of 8x4 pixels and a Gaussian blend anything.
BLENDED_PAIRS = {"S100k": 4.06e6, "S1M": 5.32e6, "S3M": 7.02e6, "Guitar": 1.86e6}

Random = Callable[..., Tensor]


def synthetic(count: int, uniform: Random, normal: Random) -> Gaussians:
    """A ball on a floor inside a wall, with the sizes and opacities of trained scenes."""
    u, g, sh = uniform(count, 3).T, normal(count, 10).T, normal(count, 16, 3)
    cos, sin, h = (2 * math.pi * u[1]).cos(), (2 * math.pi * u[1]).sin(), 2 * u[2] - 1
    ring, far = (1 - h * h).sqrt(), 8 + 0.5 * g[0]
    ball = torch.stack([ring * cos, h, ring * sin]) * (1 + 0.03 * g[0])
    floor = torch.stack([8 * u[2] * cos, 1 + 0.02 * g[0], 8 * u[2] * sin])
    wall = torch.stack([far * cos, 1 - 5 * u[2], far * sin])
    means = torch.where(u[0] < 0.2, ball, torch.where(u[0] < 0.6, floor, wall))
    size = 0.006 * math.sqrt(1e6 / count) * (means.norm(dim=0) / 2).clamp(min=1)
    scales = (size * (0.6 * g[1] + 0.8 * g[2:5]).exp()).T * g.new_tensor([1, 1, 0.1])
    sh[:, 0] *= 0.8
    sh[:, 1:] *= 0.05
    means, quats, scales, opacities, sh = (
        x.float().contiguous() for x in (means.T, g[5:9].T, scales, (3 * g[9] - 1).sigmoid(), sh)
    )
    return Gaussians(means, quats, scales, opacities, sh=sh)


def guitar() -> Gaussians:
    """With plain scales and opacities, as gsplat takes them, not logarithms and logits."""
    scene = load(shared_file("data/splat_raster/scenes/guitar.compressed.ply"))
    assert scene.scales is not None
    assert scene.opacities is not None
    return Gaussians(
        scene.means, scene.quats, scene.scales.exp(), scene.opacities.sigmoid(), sh=scene.sh
    )


def _random(name: str, device: torch.device) -> tuple[Random, Random]:
    if name.startswith("G"):  # too large to draw on the host
        return (lambda *n: torch.rand(n, device=device), lambda *n: torch.randn(n, device=device))
    state = np.random.RandomState(0)
    return (
        lambda *n: torch.from_numpy(state.rand(*n)).to(device),
        lambda *n: torch.from_numpy(state.randn(*n)).to(device),
    )


def scene_and_camera(name: str, device: torch.device) -> tuple[Gaussians, Cameras]:
    if name == "Guitar":
        scene = guitar()
        camera = Cameras.look_at([[6, -2.1, 0.2]], [0.3, -2.1, 0.2], 2400, 1080, 1920)
    else:
        count, zoom = SYNTHETIC[name]
        scene = synthetic(count, *_random(name, device))
        size = round(1920 * zoom), round(1080 * zoom)
        camera = Cameras.look_at([[0, -1, -3.5]], [0, 0, 0], 1400 * zoom, *size)
    return scene.to(device), camera._replace(near=NEAR_PLANE).to(device)
