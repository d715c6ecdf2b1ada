import copy
import json
import math

import pytest
import torch

from kernelyard.splat_raster import load
from kernelyard.splat_raster.compat import gsplat
from kernelyard_testing import assert_all_near, assert_near, golden, shared_file, with_gradients

INPUTS = ("means", "quats", "scales", "opacities", "colors", "viewmats", "Ks", "backgrounds")


@pytest.fixture
def make_inputs(make_world):
    def make(count=80, device="cpu"):
        world = make_world(count, [2], device=device)
        world["colors"] = world.pop("sh")
        return {name: world[name] for name in INPUTS[:-1]}

    return make


def differentiated(inputs, **options):
    def run(*tensors):
        named = dict(zip(inputs, tensors, strict=True))
        return gsplat.rasterization(
            **named, **{"width": 37, "height": 21, "near_plane": 0.3, **options}
        )[:2]

    return with_gradients(run, inputs.values())


@pytest.mark.parametrize("name", ["sh3", "aa_depth", "fisheye_sh4", "ortho", "packed_feat"])
def test_golden(backend, name):
    case = golden(f"splat_raster/full_{name}.npz", backend)
    inputs = {name: case[name].requires_grad_() for name in INPUTS if name in case}
    colors, alphas, meta = gsplat.rasterization(**inputs, **json.loads(case["kwargs"]))
    assert_all_near([colors, alphas], [case["render_colors"], case["render_alphas"]])

    meta["means2d"].retain_grad()
    torch.autograd.backward([colors, alphas], [case["v_render_colors"], case["v_render_alphas"]])
    for name in inputs.keys() - {"Ks"}:
        assert_near(inputs[name].grad, case[f"grad_{name}"], 2e-4)
    assert_near(meta["means2d"].grad, case["grad_means2d"], 2e-4)
    assert_near(meta["means2d"].absgrad, case["absgrad_means2d"], 2e-4)

    for key in (key for key in case if key.startswith("meta_")):
        actual, expected = meta[key.removeprefix("meta_")], case[key]
        assert actual.dtype == expected.dtype
        if key == "meta_isect_ids":
            assert torch.equal(actual >> 32, expected >> 32)
            assert_near(*(x.int().view(torch.float32) for x in (actual, expected)))
        elif actual.is_floating_point():
            assert_near(
                actual,
                expected * (meta["radii"][..., 0] > 0) if key == "meta_opacities" else expected,
            )
        else:
            assert torch.equal(actual, expected)


def test_golden_guitar(backend):
    case = golden("splat_raster/real_guitar.npz", backend)
    scene = load(shared_file("data/splat_raster/scenes/guitar.compressed.ply")).to(backend)
    gaussians = scene.means, scene.quats, scene.scales.exp(), scene.opacities.sigmoid(), scene.sh
    camera = case["viewmat"][None], case["K"][None], 64, 112
    colors, alphas, _ = gsplat.rasterization(*gaussians, *camera, sh_degree=0, packed=False)
    assert_all_near([colors[0], alphas[0]], [case["render_colors"], case["render_alphas"]], 1e-4)


def test_golden_stages(backend):
    case = golden("splat_raster/stage_2d.npz", backend)
    names = ("means2d", "conics", "colors", "opacities", "backgrounds")
    leaves = [case[name][None].requires_grad_() for name in names]
    counts, keys, ids = gsplat.isect_tiles(
        leaves[0], case["radii"][None], case["depths"][None], 16, 5, 3
    )
    offsets = gsplat.isect_offset_encode(keys, 1, 5, 3)
    lists = {
        "tiles_per_gauss": counts[0],
        "isect_ids": keys,
        "flatten_ids": ids,
        "isect_offsets": offsets[0],
    }
    for name, actual in lists.items():
        assert actual.dtype == case[name].dtype
        assert torch.equal(actual, case[name])
    images = gsplat.rasterize_to_pixels(
        *leaves[:4], 67, 37, 16, offsets, ids, leaves[4], absgrad=True
    )
    assert_all_near([x[0] for x in images], [case["render_colors"], case["render_alphas"]])
    incoming = [case["v_render_colors"][None], case["v_render_alphas"][None]]
    actual = [*torch.autograd.grad(images, leaves, incoming), leaves[0].absgrad]
    expected = [*(case[f"grad_{name}"] for name in names), case["absgrad_means2d"]]
    assert_all_near([x[0] for x in actual], expected, 2e-4)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("tile_size", [5, 16, 24])
def test_stages_compose_to_the_renderer(backend, make_inputs, packed, tile_size):
    grid = math.ceil(37 / tile_size), math.ceil(21 / tile_size)

    def by_stages(means, quats, scales, opacities, colors, viewmats, intrinsics):
        *ids, radii, means2d, depths, conics, factors = gsplat.fully_fused_projection(
            *(means, None, quats, scales, viewmats, intrinsics, 37, 21),
            near_plane=0.3,
            packed=packed,
            calc_compensations=True,
            opacities=opacities,
        )
        pairs = ids[1:] or torch.meshgrid(
            *(torch.arange(n).to(backend) for n in (2, 80)), indexing="ij"
        )
        camera, gaussian = pairs
        lines = means[gaussian] - viewmats.inverse()[camera, :3, 3]
        tints = gsplat.spherical_harmonics(2, lines, colors[gaussian], radii[..., 0] > 0)
        _, keys, indices = gsplat.isect_tiles(
            means2d, radii, depths, tile_size, *grid, packed=packed, n_images=2, image_ids=camera
        )
        splats = means2d, conics, (tints + 0.5).clamp(min=0), opacities[gaussian] * factors
        offsets = gsplat.isect_offset_encode(keys, 2, *grid)
        return gsplat.rasterize_to_pixels(
            *splats, 37, 21, tile_size, offsets, indices, packed=packed
        )

    inputs = make_inputs(device=backend)
    expected = differentiated(inputs, sh_degree=2, rasterize_mode="antialiased")
    assert_all_near(with_gradients(by_stages, inputs.values()), expected, 1e-4)


@pytest.mark.parametrize("mode", ["RGB", "RGB+ED", "D", "ED"])
def test_packed_with_backgrounds_equals_unpacked(device, make_inputs, mode):
    inputs = {**make_inputs(device=device), "backgrounds": torch.rand(2, 3, device=device)}
    packed, dense = (
        differentiated(inputs, sh_degree=3, render_mode=mode, packed=p) for p in (True, False)
    )
    assert packed[0].shape == (2, 21, 37, {"RGB": 3, "RGB+ED": 4}.get(mode, 1))
    assert_all_near(packed, dense, 1e-4)


def test_depth_modes_agree(device, make_inputs):
    def draw(mode):
        return gsplat.rasterization(*inputs.values(), 37, 21, sh_degree=0, render_mode=mode)[:2]

    inputs = make_inputs(device=device)
    both, alphas = draw("RGB+D")
    assert_near(draw("D")[0], both[..., 3:])
    assert_near(draw("ED")[0], both[..., 3:] / alphas.clamp(min=1e-10))


def test_batch_axes_and_their_ids(device, make_inputs):
    scenes = [make_inputs(device=device) for _ in range(3)]
    batch = [torch.stack([scene[name] for scene in scenes]) for name in scenes[0]]
    colors, _, packed = gsplat.rasterization(*batch, 37, 21, sh_degree=1)
    dense = gsplat.rasterization(*batch, 37, 21, sh_degree=1, packed=False)[2]
    assert_near(colors[2], gsplat.rasterization(*scenes[2].values(), 37, 21, sh_degree=1)[0])
    ids = packed["batch_ids"], packed["camera_ids"], packed["gaussian_ids"]
    assert torch.equal(torch.stack(ids, 1), dense["radii"][..., 0].nonzero())
    for key in ("radii", "means2d", "depths", "conics", "opacities", "tiles_per_gauss"):
        assert torch.equal(packed[key], dense[key][ids])
    assert torch.equal(packed["isect_offsets"], dense["isect_offsets"])
    assert dense["isect_offsets"].shape == (3, 2, 2, 3)
    assert (dense["n_batches"], dense["n_cameras"], dense["gaussian_ids"]) == (3, 2, None)


def test_covariances_override_quaternions(device, make_inputs):
    inputs = make_inputs(device=device)
    covars = inputs["scales"].square().diag_embed()
    actual = gsplat.rasterization(*inputs.values(), 37, 21, sh_degree=0, covars=covars)[0]
    inputs["quats"] = torch.eye(4, device=device)[:1].expand(80, 4)
    assert_near(actual, gsplat.rasterization(*inputs.values(), 37, 21, sh_degree=0)[0], 1e-4)


def test_sparse_gradients(device, make_inputs):
    inputs = make_inputs(device=device)
    inputs["colors"] = inputs["colors"][:, 0]
    sparse = differentiated(inputs, sparse_grad=True)
    assert [x.is_sparse for x in sparse[2:6]] == [True, True, True, False]
    assert 0 < sparse[2]._nnz() < 80
    assert_all_near([x.to_dense() for x in sparse], differentiated(inputs), 1e-4)


def test_absgrad_follows_whatever_needs_a_gradient(make_inputs):
    inputs = {**make_inputs(), "colors": torch.rand(80, 5)}
    assert not gsplat.rasterization(*inputs.values(), 37, 21, absgrad=True)[0].requires_grad
    inputs["colors"].requires_grad_()
    colors, _, meta = gsplat.rasterization(*inputs.values(), 37, 21, absgrad=True)
    colors.sum().backward()
    assert meta["means2d"].absgrad.sum() > 0


def test_meta_reads_as_a_plain_dictionary(make_inputs):
    def meta():
        return gsplat.rasterization(*make_inputs().values(), 37, 21, sh_degree=0)[2]

    copies = [dict(meta()), {**meta()}, meta().copy(), copy.copy(meta()), dict(meta().items())]
    found = [x["flatten_ids"] for x in copies] + [meta().get("conics"), meta().pop("isect_ids")]
    assert all(map(torch.is_tensor, found))
    assert all(isinstance(value, (int, torch.Tensor)) for value in meta().values())


def test_unsorted_lists_go_by_gaussian(device, make_scene):
    scene = make_scene(device=device)
    boxes = [scene[name][None] for name in ("means2d", "radii", "depths")]
    counts, keys, ids = gsplat.isect_tiles(*boxes, 16, 3, 2, sort=False)
    assert torch.equal(ids.long(), torch.repeat_interleave(counts[0].long()))
    assert torch.equal(ids[keys.argsort(stable=True)], scene["indices"])


def test_masked_and_spare_tiles(device, make_scene):
    scene = make_scene(device=device)
    splats = [scene[name][None] for name in ("means2d", "conics", "colors", "opacities")]
    lists = 16, scene["ranges"][None, ..., 0], scene["indices"], scene["background"][None]
    whole = gsplat.rasterize_to_pixels(*splats, 37, 21, *lists)[0]
    assert_near(gsplat.rasterize_to_pixels(*splats, 20, 9, *lists)[0], whole[:, :9, :20])
    masks = torch.tensor([[[True, False, True], [True, True, True]]], device=device)
    whole[:, :16, 16:32] = scene["background"]
    assert_near(gsplat.rasterize_to_pixels(*splats, 37, 21, *lists, masks)[0], whole)


def test_bad_image_ids_raise(device, make_scene):
    scene = make_scene(device=device)
    boxes = [scene[name] for name in ("means2d", "radii", "depths")]
    ids = torch.arange(60, device=device) % 3
    with pytest.raises(IndexError, match="image_ids: expected 0 to 1"):
        gsplat.isect_tiles(*boxes, 16, 3, 2, packed=True, n_images=2, image_ids=ids)


@pytest.mark.parametrize("packed", [False, True])
def test_no_gaussians(device, make_inputs, packed):
    inputs, backgrounds = make_inputs(0, device), torch.rand(2, 3, device=device)
    options = {"sh_degree": 3, "packed": packed, "backgrounds": backgrounds, "absgrad": True}
    colors, _, *gradients = differentiated(inputs, **options)
    assert torch.equal(colors, backgrounds[:, None, None].expand(2, 21, 37, 3))
    assert_all_near(gradients, [torch.zeros_like(x) for x in inputs.values()])
    meta = gsplat.rasterization(*inputs.values(), 37, 21, **options)[2]
    assert meta["isect_offsets"].tolist() == [[[0] * 3] * 2] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_other_float_types(device, make_inputs, dtype):
    inputs = [x.to(dtype) for x in make_inputs(device=device).values()]
    actual = gsplat.rasterization(*inputs, 37, 21, sh_degree=3)[0]
    assert_near(actual, gsplat.rasterization(*(x.float() for x in inputs), 37, 21, sh_degree=3)[0])


@pytest.mark.parametrize(
    "option",
    [
        {"distributed": True},
        {"with_ut": True},
        {"with_eval3d": True},
        {"camera_model": "ftheta"},
        {"radial_coeffs": torch.zeros(2, 6)},
        {"tangential_coeffs": torch.zeros(2, 2)},
        {"thin_prism_coeffs": torch.zeros(2, 4)},
        {"ftheta_coeffs": object()},
        {"rolling_shutter": gsplat.RollingShutterType.ROLLING_LEFT_TO_RIGHT},
        {"viewmats_rs": torch.zeros(2, 4, 4)},
    ],
    ids=lambda option: next(iter(option)),
)
def test_other_algorithms_are_refused_by_name(make_inputs, option):
    with pytest.raises(NotImplementedError, match=f"^{next(iter(option))}: "):
        differentiated(make_inputs(), sh_degree=0, **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sh_degree": 4}, "colors: expected at least 25"),
        ({"eps2d": -1}, "eps2d: expected"),
        ({"far_plane": 0.1}, "near_plane, far_plane: expected"),
        ({"camera_model": "cylinder"}, "camera_model: expected one of"),
        ({"render_mode": "N"}, "render_mode: expected one of"),
        ({"rasterize_mode": "soft"}, "rasterize_mode: expected one of"),
        ({"tile_size": 0}, "tile_size: expected"),
        ({"sparse_grad": True, "packed": False}, "sparse_grad: needs packed"),
        ({"backgrounds": torch.ones(3, 3)}, "backgrounds: expected shape"),
    ],
)
def test_errors_use_gsplats_names(make_inputs, options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        differentiated(make_inputs(), **{"sh_degree": 0, **options})
