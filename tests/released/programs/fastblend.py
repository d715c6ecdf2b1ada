"""A user's program for fastblend."""

import dataclasses

import numpy as np
import torch

from kernelyard import fastblend
from kernelyard.fastblend import Match, Settings, compat

from .common import uniform, unpickle

VALUE_CLASSES = [Match, Settings]
# Where two patches match almost equally well, rounding decides between them. In a video, the paint
# of a column that comes into view is also held from frame to frame, which 78d7626 did not do.
TOLERANCES = {"use_values": 2e-2, "use_videos": 3e-2, "use_pickled_matchers": 2e-2}
HEIGHT, WIDTH = 16, 18
SETTINGS = {
    "patch_size": 3,
    "iterations": 3,
    "guide_weight": 7.0,
    "search": "quick",
    "vote": "mean",
    "tracking": 0,
    "initialize": "identity",
    "seed": 4,
}
EBSYNTH_CONFIG = {"minimum_patch_size": 3, "num_iter": 2, "guide_weight": 10.0}


def clips(device="cpu"):
    """A pan of three frames, and its negative, which flickers."""
    scene = uniform(1, HEIGHT, WIDTH + 2, 3, low=0, high=255, device=device).byte()
    guide = torch.stack([scene[:, n : n + WIDTH] for n in range(3)])
    brightness = torch.tensor([1.0, 0.6, 0.8], device=device).view(3, 1, 1, 1)
    return guide, ((255 - guide) * brightness).byte()


def write(folder):
    guide, style = clips()
    values = {
        "Settings": Settings(**SETTINGS),
        "Match": fastblend.match(guide[:1], guide[1:2], style[:1]),
    }
    torch.save(values, folder / "values.pt")
    objects = {
        "PatchMatcher": compat.PatchMatcher(HEIGHT, WIDTH, 3, **EBSYNTH_CONFIG),
        "PyramidPatchMatcher": compat.PyramidPatchMatcher(HEIGHT, WIDTH, 3, **EBSYNTH_CONFIG),
        "extension": compat.extensions.FastBlendSmoother(),
        "processor": compat.processors.FastBlendSmoother("balanced", window_size=1, num_iter=2),
        "runners": [
            compat.FastModeRunner(),
            compat.BalancedModeRunner(),
            compat.AccurateModeRunner(),
            compat.InterpolationModeRunner(),
            compat.InterpolationModeSingleFrameRunner(),
        ],
    }
    torch.save(objects, folder / "objects.pt")


def use_values(folder, device):
    values = unpickle(folder / "values.pt", device)
    settings, (nnf, remapped) = values["Settings"], values["Match"]
    guide, style = clips(device)
    _, matched = fastblend.match(guide[:1], guide[1:2], style[:1], settings=settings)
    return {
        "equals new settings": settings == Settings(**SETTINGS),
        "replaced": dataclasses.asdict(dataclasses.replace(settings, seed=5)),
        "Match": [nnf, remapped],
        "matched": matched,
    }


def use_pickled_matchers(folder, device):
    objects = unpickle(folder / "objects.pt")
    guide, style = clips(device)
    pictures = guide[:1], guide[1:2], style[:1]
    nnf = unpickle(folder / "values.pt", device)["Match"].nnf
    results = {
        "PatchMatcher": objects["PatchMatcher"].estimate_nnf(*pictures, nnf)[1],
        "PyramidPatchMatcher": torch.as_tensor(
            objects["PyramidPatchMatcher"].estimate_nnf(*pictures)[1]
        ),
        "runners": [
            type(runner) is getattr(compat, type(runner).__name__) for runner in objects["runners"]
        ],
    }
    for name in ("extension", "processor"):
        frames = objects[name](list(style), original_frames=list(guide))
        results[name] = torch.from_numpy(np.stack(frames))
    return results


def use_kernels(folder, device):
    source, target = uniform(1, 2, 2, 7, 7, 3, device=device)
    nnf, other_nnf = uniform(2, 2, 2, 7, 7, 2, low=0, high=6.99, device=device).int()
    results = {
        "remap": fastblend.remap(source, nnf, patch_size=3),
        "patch_error": fastblend.patch_error(source, nnf, target, patch_size=5, check=False),
        "pairwise": fastblend.pairwise_patch_error(source, nnf, target, other_nnf, patch_size=3),
        "reference": fastblend.reference.remap(source, nnf.long(), patch_size=3),
    }
    fastblend.check_indices()
    return results


def use_videos(folder, device):
    guide, style = clips(device)
    options = {"cuts": [], "device": device}
    results = {
        mode: fastblend.deflicker(guide, style, mode=mode, window=1, **options)
        for mode in ("fast", "balanced", "accurate")
    }
    results["interpolate"] = fastblend.interpolate(guide, {0: style[0]}, **options)
    frames = fastblend.iter_deflicker(iter(guide), iter(style), window=1, **options)
    results["iter_deflicker"] = list(frames)
    return results
