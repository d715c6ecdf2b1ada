"""Steadies a flickering pan over a photograph, and carries its style to a second camera."""

import torch
from torch import Tensor
from torch.nn import functional

from kernelyard.fastblend import deflicker, interpolate

from . import stereo
from .pictures import Panels, psnr

FRAMES = 9
PAN = 3  # pixels a frame


def stylised(frames: Tensor) -> Tensor:
    """Recolours each pixel by its own colour alone, so the style moves exactly with the scene."""
    phases = frames.mean(-1, keepdim=True) + torch.arange(3, device=frames.device) / 3
    return 0.3 + 0.2 * (frames.roll(1, -1) + torch.cos(2 * torch.pi * phases))


def flickering(frames: Tensor) -> Tensor:
    """Adds soft blotches of colour that differ from frame to frame."""
    blotches = 0.08 * torch.randn(len(frames), 3, 9, 12, device=frames.device)
    blotches = functional.interpolate(blotches, frames.shape[1:3], mode="bicubic")
    return (frames + blotches.movedim(1, 3)).clamp(0, 1)


def run(device: torch.device) -> Panels:
    scene = stereo.load(device)
    middle = FRAMES // 2
    width = scene.left.shape[1] - PAN * FRAMES
    guide = torch.stack([scene.left.narrow(1, PAN * n, width) for n in range(FRAMES)])
    truth = stylised(guide)
    style = flickering(truth)
    steady = deflicker(guide, style, window=middle, device=device) / 255
    print(f"  PSNR of the video: {psnr(style, truth):.1f} -> {psnr(steady, truth):.1f} dB")

    key = stylised(scene.left)
    carried = interpolate([scene.left, scene.right], {0: key}, cuts=[], device=device)[1] / 255
    wanted = stylised(scene.right)
    before, after = psnr(key, wanted), psnr(carried, wanted)
    print(f"  PSNR of the second camera's style: {before:.1f} -> {after:.1f} dB")
    return {
        "A flickering frame": style[middle],
        "The same, steadied": steady[middle],
        "The left camera's keyframe": key,
        "Its style, carried to the right camera": carried,
    }
