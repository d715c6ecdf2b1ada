"""What there is to say of a scene or a capture, as values that JSON can hold."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .._captures.load import open_capture, split
from .._captures.mask_files import with_masks
from .._captures.reading import DEFAULT_HOLDOUT
from .._formats.stored import Loaded
from .._scene import NO_ORIGIN, Origin

Facts = dict[str, object]

_DIGITS = 5
_MAX_LENSES = 8  # that are listed


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _spread(values: Tensor) -> Facts | None:
    if not len(values):
        return None
    ranks = np.quantile(values.numpy(), [0, 0.5, 0.99, 1]).tolist()
    return dict(zip(("least", "median", "99%", "most"), map(_rounded, ranks), strict=True))


def _box(points: Tensor, origin: Origin, *, left_out: float = 0) -> list[float] | None:
    """In the world, as `--crop` takes it. That share of the points is left out at each side."""
    if not len(points):
        return None
    corners = np.quantile(points.double().numpy(), [left_out, 1 - left_out], axis=0) + origin
    longest = float((corners[1] - corners[0]).max()) or 1.0
    scale = 10.0 ** (_DIGITS - 1 - np.floor(np.log10(longest)))
    # It is rounded outwards, so that a crop to the whole box loses nothing.
    return [*(np.floor(corners[0] * scale) / scale), *(np.ceil(corners[1] * scale) / scale)]


def of_scene(loaded: Loaded) -> Facts:
    scene = loaded.scene
    sizes, opacities = scene.scales.amax(1).exp(), scene.opacities.sigmoid()
    usable = scene._replace(scales=scene.scales.exp(), opacities=opacities).finite()
    return {
        "kind": "scene",
        "format": loaded.format_name,
        "bytes": sum(file.stat().st_size for file in set(loaded.files)),
        "gaussians": len(scene.means),
        "not_finite": int((~usable).sum()),
        "sh_degree": scene.degree,
        "antialiased": scene.marks.antialiased,
        "origin": list(scene.marks.origin),
        "vertical_axis": scene.marks.vertical or None,
        "box": _box(scene.means[usable], scene.marks.origin),
        "box_without_strays": _box(scene.means[usable], scene.marks.origin, left_out=0.01),
        "opacity": _spread(opacities[usable]),
        "largest_scale": _spread(sizes[usable]),
    }


def _of_video(path: Path) -> Facts:
    from .._runtime.programs.video_reader import VideoReader  # only videos need PyAV

    video = VideoReader(path)
    return {
        "kind": "video",
        "size": f"{video.width}x{video.height}",
        "frames": video.stated_count or sum(1 for _ in video.decode()),
        "frames_a_second": _rounded(float(video.rate)) if video.rate else None,
    }


def of_capture(path: Path) -> Facts:
    """It decodes no photograph, and finds no pose."""
    survey = open_capture(path)
    if survey.video:
        return _of_video(survey.video)
    shots = survey.pictures()
    present = [shot for shot in shots if shot.files]
    posed = [shot for shot in present if shot.viewmat.numel()]
    lenses = Counter(shot.lens[:3] for shot in posed).most_common(_MAX_LENSES)
    poses = torch.stack([shot.viewmat for shot in posed]) if posed else torch.empty(0, 4, 4)
    eyes = torch.linalg.inv_ex(poses).inverse[:, :3, 3]
    return {
        "kind": "capture",
        "pictures": len(present),
        "missing": len(shots) - len(present),
        "posed": len(posed),
        "held_out": sum(shot.held_out for shot in split(present, DEFAULT_HOLDOUT)),
        "masks": sum(bool(shot.mask) for shot in with_masks(path, present)) if present else 0,
        "lenses": [
            {"model": model, "size": f"{width}x{height}", "pictures": count}
            for (model, width, height), count in lenses
        ],
        "points": 0 if survey.points is None else len(survey.points),
        "box_of_cameras": _box(eyes[eyes.isfinite().all(1)], NO_ORIGIN),
    }
