"""Rebuilds one photograph of a stereo pair from patches of the other."""

import torch
from torch import Tensor
from torch.nn import functional

from kernelyard.fastblend import pairwise_patch_error, patch_error, remap

from . import stereo
from .pictures import Panels, false_colour, psnr

LEVELS, ROUNDS, PATCH = 5, 4, 9
VOTE_PATCH = 5


def shrink(image: Tensor, size: list[int]) -> Tensor:
    return (
        functional.adaptive_avg_pool2d(image.movedim(3, 1), (size[0], size[1]))
        .movedim(1, 3)
        .contiguous()
    )


def improve(source: Tensor, target: Tensor, pixels: Tensor, shifts: Tensor) -> Tensor:
    """PatchMatch along the rows: each pixel tries its neighbours' shifts, and random changes."""
    columns = pixels[..., 1]

    def error_of(candidate: Tensor) -> Tensor:
        field = torch.stack(
            [pixels[..., 0], (columns + candidate).clamp(0, columns.shape[2] - 1)], -1
        )
        return patch_error(source, field, target, patch_size=PATCH)

    error = error_of(shifts)
    for reach in (2**n for n in reversed(range(ROUNDS))):
        candidates = [shifts.roll(step, axis) for axis in (1, 2) for step in (reach, -reach)]
        candidates += [
            shifts + 1,
            shifts - 1,
            shifts + torch.randint_like(shifts, -reach, reach + 1),
        ]
        for candidate in candidates:
            candidate_error = error_of(candidate)
            shifts = torch.where(candidate_error < error, candidate, shifts)
            error = torch.minimum(candidate_error, error)
    return shifts


def run(device: torch.device) -> Panels:
    scene = stereo.load(device)
    source, target, pixels = scene.right[None], scene.left[None], scene.pixels()[None].int()
    shifts = torch.zeros(1, 1, 1, device=device)
    for level in reversed(range(LEVELS)):
        size = [side >> level for side in scene.disparity.shape]
        shifts = 2 * functional.interpolate(shifts[None].float(), size)[0].int()
        shifts = improve(
            shrink(source, size), shrink(target, size), pixels[:, : size[0], : size[1]], shifts
        )

    def field_of(shift: Tensor) -> Tensor:
        columns = (pixels[..., 1] + shift).clamp(0, shift.shape[2] - 1).int()
        return torch.stack([pixels[..., 0], columns], -1)

    known = scene.disparity.isfinite()
    field, true_field = field_of(shifts), field_of(-scene.disparity.where(known, 0).round()[None])
    rebuilt = remap(source, field, patch_size=VOTE_PATCH)[0]
    close = ((shifts[0] + scene.disparity).abs() <= 2)[known].float().mean()
    apart = pairwise_patch_error(source, field, source, true_field, patch_size=PATCH)[0][known]
    levels = 255 * (apart.mean() / (3 * PATCH**2)).sqrt()
    before, after = psnr(scene.right, scene.left), psnr(rebuilt, scene.left)
    print(f"  PSNR of the rebuilt view: {before:.1f} -> {after:.1f} dB")
    print(f"  {close:.0%} of matches lie within 2 pixels of the true disparity")
    print(f"  the patches found differ from the true ones by {levels:.1f} levels RMS")
    return {
        "The left view, rebuilt from patches of the right": rebuilt,
        "The left photograph": scene.left,
        "How far each patch moved": false_colour(-shifts[0].float(), 5, 60),
        "The true disparity": false_colour(scene.disparity, 5, 60),
    }
