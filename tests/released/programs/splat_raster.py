"""A user's program for splat_raster."""

import contextlib
import dataclasses
import io
import math
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from kernelyard import splat_raster
from kernelyard.splat_raster import (
    Cameras,
    Capture,
    Dialect,
    Gaussians,
    Projection,
    Raster,
    Recipe,
    Rendering,
    Scores,
    TileLists,
    Trainer,
    View,
    render,
)
from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster.compat import diff_gaussian_rasterization as inria
from kernelyard.splat_raster.compat import gausplat, gsplat

from .common import loss_of, output_and_gradients, uniform, unpickle

VALUE_CLASSES = [
    Cameras,
    Capture,
    Dialect,
    Gaussians,
    Projection,
    Raster,
    Recipe,
    Rendering,
    Scores,
    TileLists,
    View,
    inria.GaussianRasterizationSettings,
    gausplat.Outputs,
    gausplat.BackwardOutputs,
]
TOLERANCES = {
    "use_checkpoints": 3e-4,  # Adam turns a gradient that is only rounding into a whole step
    "use_pickled_trainers": 3e-4,
    "use_resuming_command": 5e-2,  # a hundred steps, whose noise differs between devices
    "use_orbit": 1e-2,  # 8-bit pictures
    "use_poses": 1e-2,
}
COUNT = 12
WIDTH, HEIGHT = 18, 11
DOWNSCALE = 8
RECIPES = {
    "default": {"steps": 1200, "grow_gradient": 0.02, "batch": 2, "seed": 3},
    "mcmc": {"steps": 1200, "strategy": "mcmc", "max_gaussians": 40},
}
# The runs are stored when they have harmonics of degree 1, and are about to add and remove
# Gaussians by what they have tallied since step 1000.
STORED_STEP = 1096
REFINING_STEP = 1100


def small_scene(device="cpu"):
    fields = {
        "means": uniform(1, COUNT, 3),
        "quats": uniform(2, COUNT, 4),
        "scales": uniform(3, COUNT, 3, low=0.1, high=0.5),
        "opacities": uniform(4, COUNT, low=0.2, high=0.9),
        "sh": uniform(5, COUNT, 4, 3),
    }
    return Gaussians(**{name: x.to(device).requires_grad_() for name, x in fields.items()})


def two_cameras(device="cpu"):
    return Cameras.look_at([[0, 0, -4], [3, -1, -3]], [0, 0, 0], 18, WIDTH, HEIGHT).to(device)


def take_photographs(folder):
    """Of a bumpy, speckled wall, which gives structure from motion enough to match."""
    means = uniform(1, 2500, 3) * torch.tensor([2.5, 2, 0])
    means[:, 2] = 0.6 * (2 * means[:, 0]).sin() * (2 * means[:, 1]).cos()
    scales = uniform(2, 2500, 3, low=0.02, high=0.06)
    wall = Gaussians(means, uniform(3, 2500, 4), scales, colors=uniform(4, 2500, 3, low=0))
    folder.mkdir()
    for number, angle in enumerate([-0.3, 0, 0.3]):
        eye = [4 * math.sin(angle), 0.2 * number, -4 * math.cos(angle)]
        image = render(wall, Cameras.look_at(eye, [0, 0, 0], 260, 224, 168)).colors
        Image.fromarray((255 * image).byte().numpy()).save(folder / f"{number}.jpg", quality=70)


def load_photographs(folder):
    return splat_raster.load_capture(
        folder / "photographs", downscale=DOWNSCALE, holdout=0, workspace=folder / "scene.poses"
    )


def run_training_command(folder, *options):
    recipe = ["--steps=1200", "--strategy=mcmc", "--max-gaussians=40"]
    reading = [f"--downscale={DOWNSCALE}", "--holdout=0", "--quiet"]
    paths = [str(folder / "photographs"), "-o", str(folder / "scene.ply")]
    assert main(["train", *paths, *recipe, *reading, *options]) == 0


def inria_settings(device="cpu"):
    view, projection = torch.eye(4, device=device), torch.eye(4, device=device)
    view[3, 2] = 4
    projection[:, 3] = torch.tensor([0, 0, 0.4, 0])
    return inria.GaussianRasterizationSettings(
        HEIGHT, WIDTH, 0.4, 0.4, view.new_tensor([0.1, 0.2, 0.3]), 1.0, view, view @ projection, 1,
        view.new_tensor([0, 0, -4]), False, False,
    )  # fmt: skip


@torch.no_grad()
def small_values(capture):
    gaussians, cameras = small_scene(), two_cameras()
    projection = splat_raster.project(gaussians, cameras)
    means2d, conics, colors, opacities, radii, depths = projection
    tiles = splat_raster.bin_tiles(means2d, radii, depths, WIDTH, HEIGHT)
    values = [
        gaussians,
        cameras._replace(model="fisheye", near=0.1),
        projection,
        tiles,
        splat_raster.rasterize(means2d, conics, colors, opacities, tiles, WIDTH, HEIGHT),
        render(gaussians, cameras, depth="expected"),
        splat_raster.INRIA,
        capture,
        capture.train[0],
        splat_raster.evaluate(gaussians, capture.train),
        Recipe(**RECIPES["default"]),
        inria_settings(),
        gausplat.Outputs(*uniform(1, 3, 2)),
        gausplat.BackwardOutputs(*uniform(2, 4, 2)),
    ]
    return {type(value).__name__: value for value in values}


def write(folder):
    take_photographs(folder / "photographs")
    run_training_command(folder)  # leaves scene.poses, scene.ply and scene.orbit.json
    (folder / "scene.views.jpg").unlink()
    capture = load_photographs(folder)
    capture = capture._replace(
        points=capture.points[:30].clone(), colors=capture.colors[:30].clone()
    )
    torch.save(small_values(capture), folder / "values.pt")
    objects = {"GaussianRasterizer": inria.GaussianRasterizer(inria_settings())}
    for strategy, recipe in RECIPES.items():
        trainer = objects[strategy] = Trainer(capture, Recipe(**recipe), device="cpu")
        for _ in range(STORED_STEP):
            trainer.step()
        torch.save(trainer.state_dict(), folder / f"{strategy}.checkpoint")
    torch.save(objects, folder / "objects.pt")


def unpacked(value):
    """Named tuples as nested lists, whose lengths the test then compares too."""
    if isinstance(value, (tuple, list)):
        return [unpacked(part) for part in value]
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def use_values(folder, device):
    values = unpickle(folder / "values.pt", device)
    recipe, capture = values.pop("Recipe"), values.pop("Capture")
    means2d, conics, colors, opacities, _, _ = values["Projection"]
    raster = splat_raster.rasterize(
        means2d, conics, colors, opacities, values["TileLists"], WIDTH, HEIGHT,
        dialect=values["Dialect"],
    )  # fmt: skip
    return {
        "fields": {name: [value._fields, unpacked(value)] for name, value in values.items()},
        "Capture": unpacked(capture._replace(train=capture.train[-1:])),
        "equals a new recipe": recipe == Recipe(**RECIPES["default"]),
        "replaced": dataclasses.asdict(dataclasses.replace(recipe, seed=5)),
        "render": render(values["Gaussians"], values["Cameras"]).colors.detach(),
        "rasterize": raster.colors,
        "evaluate": torch.tensor(splat_raster.evaluate(values["Gaussians"], capture.train)),
    }


def train_on(trainer):
    """One step shows that Adam's moments were restored, and the refinement that the tallies were.

    MCMC's noise differs between devices, so no result here depends on it.
    """
    stored = unpacked(trainer.gaussians)
    results = {"steps_done": trainer.steps_done, "stored": stored, "loss": trainer.step()}
    for name in ("quats", "scales", "opacities", "sh", "sh_rest"):
        results[name] = getattr(trainer.gaussians, name).clone()
    while trainer.steps_done <= REFINING_STEP:
        trainer.step()
    results["refined count"] = len(trainer.gaussians.means)
    return results


def use_checkpoints(folder, device):
    capture, results = unpickle(folder / "values.pt")["Capture"], {}
    for strategy, recipe in RECIPES.items():
        trainer = Trainer(capture, Recipe(**recipe), device=device)
        trainer.load_state_dict(torch.load(folder / f"{strategy}.checkpoint", weights_only=True))
        results[strategy] = train_on(trainer)
    return results


def use_pickled_trainers(folder, device):
    """They stay on the CPU, where they were pickled."""
    objects, results = unpickle(folder / "objects.pt"), {}
    capture = unpickle(folder / "values.pt")["Capture"]
    for strategy in RECIPES:
        trainer = objects[strategy]
        results[strategy] = train_on(trainer)
        results[strategy]["refined"] = trainer.gaussians.opacities.clone()
        successor = Trainer(capture, trainer.recipe, device=device)
        successor.load_state_dict(trainer.state_dict())
        results[strategy]["handed on"] = successor.steps_done
    return results


def use_resuming_command(folder, device):
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("photographs", "scene.poses"):
            Path(scratch, name).symlink_to(folder.resolve() / name)
        checkpoint = Path(scratch, "scene.checkpoint")
        checkpoint.write_bytes((folder / "mcmc.checkpoint").read_bytes())
        with contextlib.redirect_stderr(io.StringIO()) as notes:
            run_training_command(Path(scratch), f"--device={device}")
        scene = splat_raster.load(Path(scratch, "scene.ply"))
    return {
        "resumed": f"after step {STORED_STEP}" in notes.getvalue(),
        "scores": torch.tensor(splat_raster.evaluate(scene, load_photographs(folder).train)),
    }


def use_poses(folder, device):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*finding the poses")
        return {"capture": unpacked(load_photographs(folder))}


def use_orbit(folder, device):
    with tempfile.TemporaryDirectory() as frames:
        options = ["--frames=3", "--size=24x16", f"--device={device}", "--quiet"]
        assert main(["render", str(folder / "scene.ply"), "-o", frames, *options]) == 0
        pictures = [np.array(Image.open(file)) for file in sorted(Path(frames).iterdir())]
    return {"frames": torch.from_numpy(np.stack(pictures))}


def use_render(folder, device):
    gaussians, cameras = small_scene(device), two_cameras(device)
    leaves = [*gaussians[:4], gaussians.sh, cameras.viewmats.requires_grad_()]
    absgrad = torch.zeros(2, COUNT, 2, device=device, requires_grad=True)
    background = torch.tensor([0.1, 0.2, 0.3], device=device)
    colors, alphas, depths, means2d, radii, entries = render(
        gaussians, cameras, background=background, depth="accumulated", absgrad=absgrad
    )
    means2d.retain_grad()
    (loss_of(colors) + loss_of(alphas) + loss_of(depths)).backward()
    return {
        "rendering": unpacked([colors, alphas, depths, radii, entries]),
        "gradients": [leaf.grad for leaf in leaves],
        "means2d": [means2d.detach(), means2d.grad, absgrad.grad],
    }


def use_gradients_of_means2d(folder, device):
    """`means2d` lies on the path from the Gaussians to the image, for every tool of autograd."""
    gaussians, cameras, results = small_scene(device), two_cameras(device), {}

    rendering = render(gaussians, cameras)
    results["autograd.grad"] = torch.autograd.grad(loss_of(rendering.colors), rendering.means2d)[0]

    rendering = render(gaussians, cameras)
    results["loss on means2d"] = output_and_gradients(rendering.means2d, gaussians.means)

    rendering = render(gaussians, cameras)
    loss = loss_of(rendering.colors) + 0.1 * loss_of(rendering.means2d)
    results["both losses"] = list(torch.autograd.grad(loss, [rendering.means2d, gaussians.means]))

    rendering = render(gaussians, cameras)
    rendering.means2d.register_hook(lambda grad: 2 * grad)
    results["hook"] = torch.autograd.grad(loss_of(rendering.colors), gaussians.means)[0]
    return results


def use_stages(folder, device):
    gaussians, cameras = small_scene(device), two_cameras(device)
    means2d, conics, colors, opacities, radii, depths = splat_raster.project(
        gaussians, cameras, antialiased=True
    )
    ranges, indices = splat_raster.bin_tiles(means2d, radii, depths, WIDTH, HEIGHT)
    image, alphas = splat_raster.rasterize(
        means2d, conics, colors, opacities, TileLists(ranges, indices), WIDTH, HEIGHT
    )
    target = uniform(6, HEIGHT, WIDTH, 3, low=0, device=device)
    loss = splat_raster.image_loss(image[0], target, ssim_weight=0.3)
    directions = torch.nn.functional.normalize(gaussians.means.detach(), dim=1)
    splat_raster.check_indices()
    return {
        "tiles": [ranges, indices],
        "alphas": alphas.detach(),
        "loss": output_and_gradients(loss, gaussians.means, gaussians.sh),
        "ssim": splat_raster.ssim(image[0], image[1]).detach(),
        "harmonics": splat_raster.spherical_harmonics(directions, gaussians.sh).detach(),
    }


def use_drop_ins(folder, device):
    means, quats, scales, opacities, _, sh, *_ = small_scene(device)
    viewmats, Ks, *_ = two_cameras(device)
    colors, _, meta = gsplat.rasterization(
        means, quats, scales, opacities, sh, viewmats, Ks, WIDTH, HEIGHT,
        sh_degree=1, packed=False, absgrad=True,
    )  # fmt: skip
    meta["means2d"].retain_grad()
    loss_of(colors).backward()
    results = {"gsplat": [colors.detach(), meta["means2d"].grad, meta["means2d"].absgrad]}

    rasterizer = unpickle(folder / "objects.pt", device)["GaussianRasterizer"]
    screen = torch.zeros_like(means, requires_grad=True)
    rotations = torch.nn.functional.normalize(quats, dim=1)
    image, radii = rasterizer(means, screen, opacities[:, None], sh, None, scales, rotations)
    results["inria"] = [radii, *output_and_gradients(image, means, screen)]
    return results
