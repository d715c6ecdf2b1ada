"""Fits Gaussians to one photograph of a stereo pair, and draws them from other places."""

import math

import torch
from torch import Tensor

from kernelyard.splat_raster import Cameras, Gaussians, render

from . import stereo
from .pictures import Panels, false_colour, psnr

STEP = 2  # pixels between Gaussians
ITERATIONS = 40


def run(device: torch.device) -> Panels:
    scene = stereo.load(device)
    height, width = scene.disparity.shape

    def camera(viewmat: Tensor, centre_shift: float = 0) -> Cameras:
        return Cameras(viewmat, stereo.intrinsics(centre_shift), width, height).to(device)

    # Each Gaussian starts round, and about half as wide as the gap to its neighbours.
    points, colors = scene.cloud(STEP)
    log_scales = (0.55 * STEP / stereo.FOCAL * points[:, 2:]).log().repeat(1, 3)
    quats = points.new_tensor([1, 0, 0, 0]).repeat(len(points), 1)
    logits = points.new_ones(len(points))
    gaussians = Gaussians(
        points, quats, log_scales, logits, colors, log_scales=True, logit_opacity=True
    )

    left = camera(torch.eye(4))
    to_the_right = torch.eye(4)
    to_the_right[0, 3] = -stereo.BASELINE

    before = psnr(render(gaussians, left).colors, scene.left)
    rates = [(colors, 0.01), (log_scales, 0.02), (quats, 0.02), (logits, 0.1)]
    optimizer = torch.optim.Adam(
        [{"params": tensor.requires_grad_(), "lr": rate} for tensor, rate in rates]
    )
    for _ in range(ITERATIONS):
        loss = (render(gaussians, left).colors - scene.left).square().sum()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

    with torch.no_grad():
        fitted = render(gaussians, left).colors
        right = render(gaussians, camera(to_the_right, stereo.CENTRE_SHIFT))
        side = render(gaussians, camera(stereo.turned(0.3)), depth="expected")
    assert side.depths is not None
    covered = right.alphas[..., 0] > 0.9
    after = psnr(fitted, scene.left)
    unseen = psnr(right.colors[covered], scene.right[covered])
    panels = {
        f"{len(points):,} Gaussians fitted to the left photograph": fitted,
        "The left photograph": scene.left,
        "Drawn from the right camera": right.colors,
        "The right photograph, which the fit never saw": scene.right,
        "Turned by 17 degrees": side.colors,
        "Its depth": false_colour(side.depths.where(side.alphas > 0.5, math.nan)[..., 0], 2, 5.5),
    }
    print(f"  PSNR of the fitted view: {before:.1f} -> {after:.1f} dB in {ITERATIONS} steps")
    print(f"  PSNR of the unseen view, where it is covered: {unseen:.1f} dB")
    return panels
