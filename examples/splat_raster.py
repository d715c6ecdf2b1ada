"""Fits Gaussians to one photograph of a stereo pair, and draws them from other places."""

import math

import torch
from torch import Tensor

from kernelyard.splat_raster import GSPLAT, Raster, bin_tiles, rasterize

from . import stereo
from .pictures import Panels, psnr

STEP, ITERATIONS = 2, 40
LOGITS = GSPLAT._replace(logit_opacity=True)


def run(device: torch.device) -> Panels:
    scene = stereo.load(device)
    height, width = scene.disparity.shape
    points, colors = scene.cloud(STEP)
    log_sizes = (0.6 * STEP / stereo.FOCAL * points[:, 2]).log()
    logits = torch.ones_like(log_sizes)

    def draw(local: Tensor, shift: float = 0) -> Raster:
        """Round Gaussians stay round on the screen, so projection is a few lines."""
        depths = local[:, 2]
        centre = local.new_tensor([stereo.CENTRE[0] + shift, stereo.CENTRE[1]])
        means2d = stereo.FOCAL * local[:, :2] / depths[:, None] + centre
        sigma = (stereo.FOCAL * log_sizes.exp() / depths)[:, None]
        conics = local.new_tensor([1, 0, 1]) / sigma.square()
        tiles = bin_tiles(means2d, (3.33 * sigma).ceil().int().expand(-1, 2), depths, width, height)
        return rasterize(means2d, conics, colors, logits, tiles, width, height, dialect=LOGITS)

    before = psnr(draw(points).colors, scene.left)
    rates = [(colors, 0.01), (log_sizes, 0.02), (logits, 0.1)]
    optimizer = torch.optim.Adam([{"params": x.requires_grad_(), "lr": lr} for x, lr in rates])
    for _ in range(ITERATIONS):
        optimizer.zero_grad()
        torch.autograd.backward((draw(points).colors - scene.left).square().sum())
        optimizer.step()

    with torch.no_grad():
        after = psnr(draw(points).colors, scene.left)
        right = draw(points - points.new_tensor([stereo.BASELINE, 0, 0]), stereo.CENTRE_SHIFT)
        covered = right.alphas[..., 0] > 0.9
        unseen = psnr(right.colors[covered], scene.right[covered])
        cos, sin, pivot = math.cos(0.3), math.sin(0.3), points.new_tensor([0, 0, 2.6])
        turn = points.new_tensor([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
        panels = {
            f"{len(points):,} Gaussians fitted to the left photograph": draw(points).colors,
            "The same Gaussians, turned by 17 degrees": draw(
                (points - pivot) @ turn + pivot
            ).colors,
            "Drawn from the right camera": right.colors,
            "The right photograph, which the fit never saw": scene.right,
        }
    print(f"  PSNR of the fitted view: {before:.1f} -> {after:.1f} dB in {ITERATIONS} steps")
    print(f"  PSNR of the unseen view, where it is covered: {unseen:.1f} dB")
    return panels
