import torch

from kernelyard import splat_raster
from kernelyard.splat_raster import Cameras, Capture, Gaussians, Recipe, Trainer, View
from kernelyard.splat_raster.compat import diff_gaussian_rasterization as inria
from kernelyard.splat_raster.compat import gsplat
from kernelyard_testing import captures

COUNT, SIDE = 5, 16


def for_gsplat(known):
    camera, splats = known["camera"], splat_raster.project(known["gaussians"], known["cameras"])
    splats = {name: x[None] for name, x in splats._asdict().items()}
    boxes = splats["means2d"], splats["radii"], splats["depths"]
    _, isect_ids, flatten_ids = gsplat.isect_tiles(*boxes, SIDE, 1, 1)
    return {
        **splats,
        **dict.fromkeys(["n_images", "tile_width", "tile_height", "degrees_to_use"], 1),
        "viewmats": camera.viewmats[None],
        "Ks": camera.Ks[None],
        "covars": None,
        "tile_size": SIDE,
        "isect_ids": isect_ids,
        "flatten_ids": flatten_ids,
        "isect_offsets": gsplat.isect_offset_encode(isect_ids, 1, 1, 1),
        "backgrounds": torch.rand(1, 3),
        "dirs": known["directions"],
        "coeffs": known["sh"],
    }


def for_gausplat(known):
    return {
        **dict.fromkeys(["image_size_x", "image_size_y"], SIDE),
        **dict.fromkeys(["tile_count_x", "tile_count_y"], 1),
        "point_count": COUNT,
        "colors_rgb_3d": known["colors"],
        "opacities_3d": known["opacities"][:, None],
        "positions_2d": known["means2d"],
        "point_indices": known["tiles"].indices,
        "tile_point_ranges": known["tiles"].ranges,
        "colors_rgb_2d_grad": known["image"],
        "point_rendered_counts": torch.ones(SIDE, SIDE, dtype=torch.int32),
        "transmittances": torch.rand(SIDE, SIDE),
    }


def for_inria(known):
    viewmatrix = known["camera"].viewmats.T
    projection = torch.eye(4)[:, [0, 1, 2, 2]]
    settings = inria.GaussianRasterizationSettings(
        image_height=SIDE, image_width=SIDE, tanfovx=1.0, tanfovy=1.0, bg=torch.rand(3),
        scale_modifier=1.0, viewmatrix=viewmatrix, projmatrix=viewmatrix @ projection, sh_degree=1,
        campos=known["eye"], prefiltered=False, debug=False,
    )  # fmt: skip
    return {
        **dict.fromkeys(["means3D", "positions"], known["means"]),
        "means2D": torch.zeros(COUNT, 3, requires_grad=True),
        "shs": known["sh"],
        "rotations": known["quats"],
        "raster_settings": settings,
        "GaussianRasterizer": lambda: inria.GaussianRasterizer(settings),
    }


def for_training(known):
    views = [
        View(name, (255 * known[name]).byte(), known["camera"]) for name in ("image", "target")
    ]
    capture = Capture(views, points=known["means"], colors=known["colors"], background=(0.1, 0, 1))
    recipe = Recipe(steps=2, strategy="mcmc")
    return {
        "views": views,
        "capture": capture,
        "recipe": recipe,
        "state": Trainer(capture, recipe, device="cpu").state_dict(),
        "background": capture.background,
        "Trainer": lambda: Trainer(capture, recipe, device="cpu"),
    }


def arguments(name, folder):
    eye = torch.tensor([0.1, 0.2, -3.0])
    camera = Cameras.look_at(eye, [0, 0, 0], SIDE, SIDE, SIDE)
    fields = {
        "means": torch.rand(COUNT, 3) - 0.5,
        "quats": torch.randn(COUNT, 4),
        "scales": torch.rand(COUNT, 3) / 4,
        "opacities": torch.rand(COUNT),
        "sh": torch.rand(COUNT, 4, 3),
    }
    gaussians = Gaussians(**fields)
    splats = splat_raster.project(gaussians, camera)
    known = {
        **splats._asdict(),
        **fields,
        **dict.fromkeys(["width", "height", "image_width", "image_height", "focal"], SIDE),
        **dict.fromkeys(["camera", "cameras"], camera),
        "gaussians": gaussians,
        "tiles": splat_raster.bin_tiles(splats.means2d, splats.radii, splats.depths, SIDE, SIDE),
        "background": torch.rand(3),
        "directions": torch.randn(COUNT, 3),
        "image": torch.rand(SIDE, SIDE, 3),
        "target": [0.1, 0, 0] if name == "Cameras.look_at" else torch.rand(SIDE, SIDE, 3),
        "eye": eye,
        "device": "cpu",
        "path": folder / "scene.ply",
        "Cameras": lambda: camera,
        "Gaussians": lambda: gaussians,
    }
    if name.startswith("compat.gsplat"):
        known |= for_gsplat(known)
        if name.endswith(("rasterization", "projection")):
            known["opacities"] = fields["opacities"]
    elif name.startswith("compat.gausplat"):
        known |= for_gausplat(known)
    elif name.startswith("compat.diff"):
        known |= for_inria(known)
    elif name.startswith(("train", "Trainer", "evaluate", "Recipe.")):
        known |= for_training(known)
    elif name == "load":
        splat_raster.save(known["path"], gaussians)
    elif name == "load_capture":
        small = captures.still_life()
        small = small._replace(train=small.train[:1], test=small.test[:1])
        project = captures.colmap_project(small, folder / "project")
        known |= {"path": project, "background": (0, 0, 0)}
    return known
