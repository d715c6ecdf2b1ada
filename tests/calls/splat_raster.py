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
        "transmittances": torch.ones(1, SIDE, SIDE),
        "range_start": 0,
        "range_end": 1,
    }


def for_gsplat_geometry(name, known):
    means, covars = known["means"] + 2, torch.eye(3).repeat(COUNT, 1, 1)
    if name.endswith("proj"):
        means, covars = means[None], covars[None]
    return {"means": means, "covars": covars}


def for_optimizers(known):
    """Of the drop-ins. A parameter has a gradient, so that a step does something."""
    param = known["means"].clone().requires_grad_()
    param.grad = torch.randn(COUNT, 3)
    return {
        **dict.fromkeys(["visibility", "valid"], torch.arange(COUNT) > 1),
        "params": [param],
        "param": param,
        "param_grad": param.grad,
        "exp_avg": torch.zeros(COUNT, 3),
        "exp_avg_sq": torch.zeros(COUNT, 3),
        "lr": 0.1,
        "eps": 1e-15,
        "betas": (0.9, 0.999),
        "b1": 0.9,
        "b2": 0.99,
        "N": COUNT,
        "SelectiveAdam": lambda: gsplat.SelectiveAdam([param], 1e-15, (0.9, 0.999)),
        "SparseGaussianAdam": lambda: inria.SparseGaussianAdam([param], 0.1, 1e-15),
    }


def for_strategies(name, fields, known):
    params = {key: torch.nn.Parameter(x) for key, x in fields.items()}
    means, quats, scales, opacities, sh = params.values()
    image, _, info = gsplat.rasterization(
        means, quats, scales.exp(), opacities.sigmoid(), sh, known["viewmats"], known["Ks"], SIDE,
        SIDE, sh_degree=1, packed=False,
    )  # fmt: skip
    info["means2d"].retain_grad()
    image.sum().backward()
    default, mcmc = gsplat.DefaultStrategy(), gsplat.MCMCStrategy()
    return {
        **mcmc.initialize_state(),
        **dict.fromkeys(["lr", "scaler", "value"], 0.01),
        "params": params,
        "optimizers": {key: torch.optim.Adam([x]) for key, x in params.items()},
        "state": (mcmc if "MCMC" in name else default).initialize_state(),
        "step": 600,
        "info": info,
        "mask": torch.arange(COUNT) > 2,
        "n": 2,
        "ratios": torch.arange(COUNT),
        "opacities": fields["opacities"],
        "Strategy": gsplat.Strategy,
        "DefaultStrategy": lambda: default,
        "MCMCStrategy": lambda: mcmc,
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
    if "adam" in name.lower():
        known |= for_optimizers(known)
    elif name.startswith("compat.gsplat"):
        known |= for_gsplat(known)
        if name.endswith(("rasterization", "projection")):
            known["opacities"] = fields["opacities"]
        elif name.endswith(("proj", "world_to_cam")):
            known |= for_gsplat_geometry(name, known)
        elif name.endswith("export_splats"):
            known |= fields | {"sh0": fields["sh"][:, :1], "shN": fields["sh"][:, 1:]}
            known["save_to"] = known["path"]
        elif "strategy" in name.lower() or name.endswith("relocation"):
            known |= for_strategies(name, fields, known)
    elif name.startswith(("compat.fused_ssim", "compat.simple_knn")):
        img1, img2 = torch.rand(2, 1, 3, SIDE, SIDE)
        known |= {"img1": img1, "img2": img2, "points": fields["means"]}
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
