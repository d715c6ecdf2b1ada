"""The splatting workloads, projected in plain PyTorch by gsplat's rules."""

import math
import re
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .harness import shared_file

SH_DC = 0.28209479177
NEAR_PLANE, BLUR = 0.2, 0.3


class Gaussians(NamedTuple):
    means: Tensor
    quats: Tensor
    scales: Tensor
    opacities: Tensor
    colors: Tensor  # of degree 0: their values do not affect the time


class Projected(NamedTuple):
    means2d: Tensor
    conics: Tensor
    colors: Tensor
    opacities: Tensor
    radii: Tensor
    depths: Tensor
    width: int
    height: int


def synthetic(count: int) -> Gaussians:
    """A ball on a floor inside a wall, with the sizes and opacities of trained scenes."""
    random = np.random.RandomState(0)
    u, g = torch.from_numpy(random.rand(count, 3)).T, torch.from_numpy(random.randn(count, 10)).T
    cos, sin, h = (2 * math.pi * u[1]).cos(), (2 * math.pi * u[1]).sin(), 2 * u[2] - 1
    ring, far = (1 - h * h).sqrt(), 8 + 0.5 * g[0]
    ball = torch.stack([ring * cos, h, ring * sin]) * (1 + 0.03 * g[0])
    floor = torch.stack([8 * u[2] * cos, 1 + 0.02 * g[0], 8 * u[2] * sin])
    wall = torch.stack([far * cos, 1 - 5 * u[2], far * sin])
    means = torch.where(u[0] < 0.2, ball, torch.where(u[0] < 0.6, floor, wall))
    size = 0.006 * math.sqrt(1e6 / count) * (means.norm(dim=0) / 2).clamp(min=1)
    scales = (size * (0.6 * g[1] + 0.8 * g[2:5]).exp()).T * torch.tensor([1, 1, 0.1])
    colors = (0.5 + 0.8 * SH_DC * torch.from_numpy(random.randn(count, 3))).clamp(min=0)
    return Gaussians(means.T, g[5:9].T, scales, (3 * g[9] - 1).sigmoid(), colors)


def guitar() -> Gaussians:
    """Decodes this one compressed PLY: chunks of 18 floats, then vertices of four packed words."""
    header, body = (
        shared_file("data/splat_raster/scenes/guitar.compressed.ply")
        .read_bytes()
        .split(b"end_header\n", 1)
    )
    chunks, count = map(int, re.findall(rb"element \w+ (\d+)", header))
    bounds = torch.tensor(np.frombuffer(body, "<f4", chunks * 18)).view(chunks, 3, 2, 3).double()
    low, high = bounds[torch.arange(count) // 256].permute(2, 1, 0, 3)
    words = np.frombuffer(body, "<u4", count * 4, chunks * 72).astype(np.int64)
    position, rotation, scale, color = torch.from_numpy(words).view(count, 4).T

    def fields(word: Tensor, *bits: int) -> Tensor:
        shifts = [sum(bits[i + 1 :]) for i in range(len(bits))]
        masks = torch.tensor([2**n - 1 for n in bits])
        return (word[:, None] >> torch.tensor(shifts) & masks).double() / masks

    rgba = fields(color, 8, 8, 8, 8)
    fractions = torch.stack([fields(position, 11, 10, 11), fields(scale, 11, 10, 11), rgba[:, :3]])
    means, log_scales, colors = torch.lerp(low, high, fractions)
    small = (fields(rotation, 10, 10, 10) - 0.5) * math.sqrt(2)
    is_largest = torch.arange(4) == (rotation >> 30)[:, None]
    quats = small.new_empty(count, 4)
    quats[is_largest], quats[~is_largest] = (1 - small.square().sum(1)).sqrt(), small.flatten()
    return Gaussians(means, quats, log_scales.exp(), rgba[:, 3], colors.clamp(min=0))


def project(
    scene: Gaussians, eye: list[float], at: list[float], focal: float, width: int, height: int
) -> Projected:
    """Through a centred pinhole camera. Culled Gaussians keep their rows, with radii of 0."""
    origin, size = scene.means.new_tensor(eye), scene.means.new_tensor([width, height])
    forward = torch.nn.functional.normalize(scene.means.new_tensor(at) - origin, dim=0)
    right = torch.nn.functional.normalize(forward.new_tensor([0, 1, 0]).cross(forward, 0), dim=0)
    rotation = torch.stack([right, forward.cross(right, 0), forward])
    local = (scene.means - origin) @ rotation.T
    depths = local[:, 2]
    slopes = local[:, :2] / depths[:, None]
    means2d = focal * slopes + size / 2

    w, x, y, z = torch.nn.functional.normalize(scene.quats, dim=1).T
    axes = [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y),
            2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x),
            2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)]  # fmt: skip
    spread = rotation @ (torch.stack(axes, 1).view(-1, 3, 3) * scene.scales[:, None])
    limit = 0.65 * size / focal
    on_screen = spread[:, :2] - slopes.clamp(-limit, limit)[:, :, None] * spread[:, 2:]
    u, v = (on_screen * (focal / depths)[:, None, None]).unbind(1)
    a, b, c = (u * u).sum(1) + BLUR, (u * v).sum(1), (v * v).sum(1) + BLUR
    conics = torch.stack([c, -b, a], 1) / (a * c - b * b)[:, None]

    extent = (2 * (255 * scene.opacities).log()).sqrt().clamp(max=3.33)
    radii = (extent[:, None] * torch.stack([a, c], 1).sqrt()).ceil()
    visible = ((means2d + radii > 0) & (means2d - radii < size)).all(1) & (depths >= NEAR_PLANE)
    floats = [x.float().contiguous() for x in (means2d, conics, scene.colors, scene.opacities)]
    radii = torch.where(visible[:, None], radii, 0).int()
    return Projected(
        floats[0], floats[1], floats[2], floats[3], radii, depths.float(), width, height
    )


def workload(name: str, device: torch.device) -> Projected:
    counts = {"S100k": 100_000, "S1M": 1_000_000, "S3M": 3_000_000, "tiny": 200}
    scene = Gaussians(
        *(x.to(device) for x in (synthetic(counts[name]) if name in counts else guitar()))
    )
    if name == "Guitar":
        return project(scene, [6, -2.1, 0.2], [0.3, -2.1, 0.2], 2400, 1080, 1920)
    shrink = 30 if name == "tiny" else 1
    return project(scene, [0, -1, -3.5], [0, 0, 0], 1400 / shrink, 1920 // shrink, 1080 // shrink)
