"""The kernels of optical flow, and the motion and exposure that are found with them."""

import pytest
import torch
from torch.nn import functional

from kernelyard.fastblend._matching.motion import motion_along
from kernelyard.fastblend._ops.motion import blur, improve_flow
from kernelyard_testing import assert_near


def plain_blur(planes, radius, tent):
    steps = torch.arange(-radius, radius + 1)
    line = (radius + 1 - steps.abs() if tent else torch.ones_like(steps)).double()
    kernel, flat = (line[:, None] * line)[None, None], planes.flatten(0, 1)[:, None]
    sums, weights = (functional.conv2d(x, kernel, padding=radius) for x in (flat, flat * 0 + 1))
    return (sums / weights).view_as(planes)


def plain_flow_step(before, after, flow, radius, stiffness, tolerance):
    height, width = flow.shape[2:]
    sides = torch.tensor([width, height]).view(2, 1, 1)
    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
    grid = (2 * ((pixels.double() + 0.5) / sides + flow) - 1).movedim(1, 3)
    difference = functional.grid_sample(before, grid, "bilinear", "border", False) - after
    edged = functional.pad(after, (1, 1, 1, 1), "replicate")
    across, down = (
        edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2],
        edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1],
    )
    gradient, step = torch.stack([across, down], 4) / 2, (flow * sides).movedim(1, 3)[..., None]
    weight = (grid.abs() <= 1).all(3) / (1 + difference.square().mean(1) / tolerance**2)
    weight = weight[..., None, None]
    matrix = weight * (gradient[..., None] * gradient[..., None, :]).mean(
        1
    ) + stiffness * torch.eye(2)
    right = matrix @ step - weight * (gradient * difference[..., None]).mean(1)[..., None]
    both = plain_blur(torch.cat([matrix, right], 4).flatten(3).movedim(3, 1), radius, True)
    both = both.movedim(1, 3).unflatten(3, (2, 3))
    return torch.linalg.solve(both[..., :2], both[..., 2]).movedim(3, 1) / sides


SIZES = [(1, 1), (2, 41), (23, 3), (33, 70)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("radius", "tent"),
    [(0, True), *((n, False) for n in (1, 2, 4)), *((n, True) for n in (2, 4, 8, 14))],
)
def test_blur(backend, size, radius, tent):
    planes = torch.rand(2, 3, *size)
    assert_near(
        blur(planes.to(backend), radius, tent=tent), plain_blur(planes.double(), radius, tent)
    )


@pytest.mark.parametrize("size", SIZES)
def test_a_step_of_flow(backend, size):
    before, after = 30 * torch.rand(2, 2, 3, *size)
    flow = 0.2 * torch.randn(2, 2, *size)
    expected = plain_flow_step(before.double(), after.double(), flow.double(), 2, 1.5, 9)
    before, after, flow = (x.to(backend, copy=True) for x in (before, after, flow))
    improve_flow(before, after, flow, radius=2, stiffness=1.5, tolerance=9)
    assert_near(flow, expected, 1e-4)


def test_a_wild_flow_reads_nothing_outside(backend):
    pictures = torch.rand(1, 1, 9, 9, device=backend)
    flow = torch.zeros(1, 2, 9, 9, device=backend)
    flow[0, 0, 0, :3] = flow.new_tensor([torch.nan, torch.inf, -1e30])
    improve_flow(pictures, pictures, flow, radius=1, stiffness=1, tolerance=9)
    assert not flow[..., 2:, :].any()


@pytest.mark.parametrize("gain", [1, 0.998, 0.8])
def test_it_finds_a_fraction_of_a_pixel_and_the_gain(device, gain):
    wall = functional.interpolate(torch.rand(1, 3, 20, 24), scale_factor=16, mode="bicubic")
    wall = 50 + 150 * wall
    wall[..., :64, :] = 0  # a black bar, which no exposure changes
    views = [wall[..., :256, :320], gain * wall[..., :256, 10:330]]  # 2.5 pixels, once shrunk
    frames = [functional.avg_pool2d(x, 4)[0].movedim(0, 2).round().byte().to(device) for x in views]
    motion = motion_along(frames, 3)
    pixels = 80 * motion.flow[0, 0, 22:-4, 4:-8]
    assert (pixels - 2.5).abs().mean() < 0.1
    assert (motion.exposure_steps[:, :3].exp() - gain).abs().max() < (
        0.001 if gain > 0.9 else 0.005
    )
    confidence = motion.warp((64, 80), 8).confidence[0, 0, 22:]
    assert confidence[:, :-4].mean() > 0.95
    assert not confidence[:, -1].any()
