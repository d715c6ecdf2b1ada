"""What each quality of the budgeted recipe reaches, on tidy captures and on spoilt ones."""

import math
import statistics
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import torch

from kernelyard.splat_raster import Capture, Recipe, View, evaluate, load_capture, train

from ..harness import Row, default_device, shared_file, timed

DEVICE = default_device()
SEEDS = range(3 if DEVICE.type == "cuda" else 1)
DOWNSCALE = 1 if DEVICE.type == "cuda" else 4  # two cores would need a day for the full size
QUALITIES: list[Literal["draft", "normal", "best"]] = ["draft", "normal", "best"]
FILES = {
    "bonsai": "bonsai/transforms.json",
    "fox": "fox/transforms.json",
    "banana": "banana/LICENSE",
    "lego": "lego/transforms_train.json",
}
WARM_UP_STEPS = 100


def _capture(name: str, downscale: int) -> Capture:
    folder = shared_file(f"data/splat_raster/{FILES[name]}").parent
    background = (1, 1, 1) if name == "lego" else (0, 0, 0)
    return load_capture(folder, downscale=downscale, background=background)


def _means(capture: Capture, recipe: Recipe, *, fit: bool = False) -> list[float]:
    """Over the seeds: the held-out PSNR, that with any fits, Gaussians and seconds."""

    def run(seed: int) -> tuple[float, ...]:
        seeded = replace(recipe, seed=seed)
        scene, seconds = timed(lambda: train(capture, seeded, device=DEVICE, progress=False))
        plain = evaluate(scene, capture.test, background=capture.background)
        fitted = plain
        if fit:
            fitted = evaluate(
                scene, capture.test, background=capture.background, fit_colors=True, fit_poses=True
            )
        return plain.psnr, fitted.psnr, len(scene.means), seconds

    return [statistics.fmean(column) for column in zip(*map(run, SEEDS), strict=True)]


def qualities_table() -> Iterator[Row]:
    yield ["capture", "quality", "downscale", "seeds", "steps", "Gaussians", "PSNR", "s"]
    for name in FILES:
        capture = _capture(name, DOWNSCALE)
        train(capture, Recipe(steps=WARM_UP_STEPS, strategy="budgeted"), progress=False)
        for quality in QUALITIES:
            recipe = Recipe.for_capture(capture, quality)
            psnr, _, count, seconds = _means(capture, recipe)
            run = name, quality, DOWNSCALE, len(SEEDS), recipe.steps
            yield [*run, round(count), f"{psnr:.2f}", f"{seconds:.2f}"]


def _with_pose(view: View, viewmat: torch.Tensor) -> View:
    return view._replace(camera=view.camera._replace(viewmats=viewmat))


def _moved(capture: Capture, *, scale: float = 1, offset: tuple[float, ...] = (0, 0, 0)) -> Capture:
    shift = torch.tensor(offset, dtype=torch.float64)

    def move(view: View) -> View:
        viewmat = view.camera.viewmats.double()
        viewmat[:3, 3] = scale * viewmat[:3, 3] - viewmat[:3, :3] @ shift
        camera = view.camera._replace(viewmats=viewmat, near=min(scale, 1) * view.camera.near)
        return view._replace(camera=camera)

    assert capture.points is not None
    points = scale * capture.points.double() + shift
    return Capture([*map(move, capture.train)], [*map(move, capture.test)], points, capture.colors)


def _with_stray(capture: Capture) -> Capture:
    first = capture.train[0]
    viewmat = first.camera.viewmats.clone()
    viewmat[0, 3] += 5000
    return capture._replace(train=[*capture.train, _with_pose(first, viewmat)])


def _exposed(capture: Capture) -> Capture:
    """The gains have a geometric mean of 1. No trainer could tell another from a darker scene."""
    gains = 0.75 + 0.5 * torch.rand(len(capture.train), generator=torch.Generator().manual_seed(0))
    gains /= gains.log().mean().exp()
    return capture._replace(
        train=[
            view._replace(image=(gain * view.image).round().clamp(max=255).byte())
            for view, gain in zip(capture.train, gains, strict=True)
        ]
    )


def _occluded(view: View) -> View:
    """By a masked white square, a quarter as wide as the picture."""
    side, mask = view.camera.width // 4, torch.ones(view.image.shape[:2], dtype=torch.bool)
    top, left = (int(torch.randint(length - side, ())) for length in mask.shape)
    mask[top : top + side, left : left + side] = False
    return view._replace(image=view.image.where(mask[..., None], 255), mask=mask)


def _misposed(view: View, extent: float) -> View:
    """By 0.3 degrees and 0.003 extents, each in a random direction."""
    axis, direction = torch.nn.functional.normalize(torch.randn(2, 3), dim=1)
    error = torch.eye(4)
    error[:3, :3] = (math.radians(0.3) * torch.eye(3).cross(axis.expand(3, 3), 1)).matrix_exp()
    error[:3, 3] = 0.003 * extent * direction
    return _with_pose(view, error @ view.camera.viewmats)


def untidy_table() -> Iterator[Row]:
    """The fox's training views are spoilt. Its held-out ones are left as they are."""
    downscale = max(DOWNSCALE, 2)
    tidy = _capture("fox", downscale)
    recipe = Recipe.for_capture(tidy)
    eyes = torch.stack([view.camera.viewmats.inverse()[:3, 3] for view in tidy.train])
    extent = 1.1 * float((eyes - eyes.mean(0)).norm(dim=1).max())

    def spoilt(change: Callable[[View], View]) -> Capture:
        torch.manual_seed(0)
        return tidy._replace(train=[*map(change, tidy.train)])

    exposed, misposed = _exposed(tidy), spoilt(lambda view: _misposed(view, extent))
    assert tidy.colors is not None
    runs = {
        "as it is": (tidy, recipe),
        "in UTM coordinates": (_moved(tidy, offset=(5e5, 4.5e6, 100)), recipe),
        "in units 1,000 times larger": (_moved(tidy, scale=1e-3), recipe),
        "a camera 5,000 away": (_with_stray(tidy), recipe),
        "black points": (tidy._replace(colors=0 * tidy.colors), recipe),
        "no points": (tidy._replace(points=None, colors=None), recipe),
        "a masked occluder": (spoilt(_occluded), recipe),
        "as it is, with `exposure`": (tidy, replace(recipe, exposure=True)),
        "exposure varies by 25%": (exposed, recipe),
        "exposure varies, with `exposure`": (exposed, replace(recipe, exposure=True)),
        "poses off by 0.3 degrees": (misposed, recipe),
        "poses off, with `refine_poses`": (misposed, replace(recipe, refine_poses=True)),
    }
    warnings.filterwarnings("ignore", ".*far from the rest")
    yield ["the fox", "downscale", "PSNR", "with colours and poses fitted"]
    for label, run in runs.items():
        fit = label == "as it is" or "exposure" in label or "poses" in label
        psnr, fitted, _, _ = _means(*run, fit=fit)
        yield [label, downscale, f"{psnr:.2f}", f"{fitted:.2f}" if fit else "-"]
