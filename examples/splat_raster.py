"""Fits Gaussians to one photograph of a stereo pair, and draws them from other places."""

import math

import torch
from torch import Tensor

from kernelyard.splat_raster import Cameras, Gaussians, render

from . import stereo
from .pictures import Panels, false_colour, psnr

STEP, ITERATIONS = 2, 40


def _camera(viewmat: Tensor, width: int, height: int, shift: float = 0) -> Cameras:
    (x, y), focal = stereo.CENTRE, stereo.FOCAL
    intrinsics = viewmat.new_tensor([[focal, 0, x + shift], [0, focal, y], [0, 0, 1]])
    return Cameras(viewmat, intrinsics, width, height)


def run(device: torch.device) -> Panels:
    scene = stereo.load(device)
    height, width = scene.disparity.shape
    points, colors = scene.cloud(STEP)
    log_scales = (0.55 * STEP / stereo.FOCAL * points[:, 2:]).log().repeat(1, 3)
    quats, logits = torch.eye(4, device=device)[0].repeat(len(points), 1), 1 + 0 * points[:, 0]
    gaussians = Gaussians(
        points, quats, log_scales, logits, colors, log_scales=True, logit_opacity=True
    )

    beside, turned = torch.eye(4, device=device), stereo.turned(0.3).to(device)
    beside[0, 3] = -stereo.BASELINE
    left = _camera(torch.eye(4, device=device), width, height)

    before = psnr(render(gaussians, left).colors, scene.left)
    rates = [(colors, 0.01), (log_scales, 0.02), (quats, 0.02), (logits, 0.1)]
    optimizer = torch.optim.Adam([{"params": x.requires_grad_(), "lr": lr} for x, lr in rates])
    for _ in range(ITERATIONS):
        optimizer.zero_grad()
        torch.autograd.backward((render(gaussians, left).colors - scene.left).square().sum())
        optimizer.step()

    with torch.no_grad():
        fitted = render(gaussians, left).colors
        right = render(gaussians, _camera(beside, width, height, stereo.CENTRE_SHIFT))
        side = render(gaussians, _camera(turned, width, height), depth="expected")
    assert side.depths is not None
    covered = right.alphas[..., 0] > 0.9
    after, unseen = psnr(fitted, scene.left), psnr(right.colors[covered], scene.right[covered])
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
