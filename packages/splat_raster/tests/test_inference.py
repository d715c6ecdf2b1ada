"""`render(..., inference=True)`. A GPU blends in half precision, and the CPU is exact."""

import math

import pytest
import torch

from kernelyard.splat_raster import Cameras, Gaussians, check_indices, reference, render
from kernelyard_testing import for_reference, needs_gpu
from kernelyard_testing.contract import Case, OperatorContract, exported

LEAST_DECIBELS = 50


def parts(world, size=(75, 43), **options):
    """Gaussians, Cameras and keywords, from a world whose picture is about twice as large here."""
    given = {"near": 0.3, **world, **options}
    gaussians, cameras = (
        {name: given.pop(name) for name in kind._fields if name in given}
        for kind in (Gaussians, Cameras)
    )
    return Gaussians(**gaussians), Cameras(width=size[0], height=size[1], **cameras), given


def infer(world, **options):
    gaussians, cameras, keywords = parts(world, **options)
    return render(gaussians, cameras, inference=True, **keywords)


def decibels(actual, expected, peak=1.0):
    assert actual.shape == expected.shape
    error = (actual.cpu().double() - expected.cpu().double()).square().mean()
    return float(-10 * (error / peak**2).log10())


def assert_like_exact(gaussians, cameras, **options):
    exact = render(gaussians, cameras, **options)
    result = render(gaussians, cameras, inference=True, **options)
    assert exact.alphas.max() > 0.3
    assert decibels(result.colors, exact.colors) > LEAST_DECIBELS
    assert decibels(result.alphas, exact.alphas) > LEAST_DECIBELS
    return result


@pytest.fixture
def world_of(make_world, device):
    def make(*arguments, **options):
        world = make_world(*arguments, device=device, **options)
        return world | {"Ks": 2 * world["Ks"], "sh": world["sh"] / 3}

    return make


def crowd(count, device, *, size, scale, opacity, spread=1.0):
    """Gaussians before a camera, many of them at equal depths."""
    means = torch.randn(count, 3) * spread
    means[:, 2] = torch.rand(count).mul(50).round() / 50
    scales = scale * (torch.randn(count, 3) * 0.7).exp()
    colors = torch.rand(count, 3)
    scene = Gaussians(means, torch.randn(count, 4), scales, opacity * torch.rand(count), colors)
    return scene.to(device), Cameras.look_at([0, 0, -3], [0, 0, 0], size[0], *size).to(device)


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self, make_world):
        names = [*make_world(), "background"]

        def function(*tensors):
            result = infer(dict(zip(names, tensors, strict=True)), depth="expected", capacity=9000)
            return result.colors, result.alphas, result.depths

        def make(size):
            return {**make_world(70 * size, [2]), "background": torch.rand(3)}

        return Case(function, make, differentiable=False)

    @pytest.mark.unsanitized
    def test_export_keeps_values_and_gradients(self, case, device):
        """Unlike the others, this operator is always left out of the compiler's CUDA graphs."""
        tensors = case.tensors(device)
        actual = exported(case.function, tensors).module()(*tensors)
        assert all(map(torch.equal, actual, case.function(*tensors)))

    test_runs_on_the_tensors_gpu = None  # it asks for the CPU's very values


@pytest.mark.parametrize("model", ["pinhole", "ortho", "fisheye"])
@pytest.mark.parametrize(
    ("colour", "options"),
    [
        (16, {}),
        (16, {"sh_degree": 2, "antialiased": True}),
        (25, {"max_alpha": 0.5, "blur": 0.1}),
        (1, {"min_radius": 6.0}),
        ("split", {"blur": 1.5}),
        ("plain", {"max_alpha": 0.99}),
    ],
)
def test_images_are_near_the_reference(world_of, device, model, colour, options):
    world = world_of(150, (), 25, model)
    sh = world.pop("sh")
    if colour == "plain":
        world["colors"] = sh[:, 0] + 0.5
    elif colour == "split":
        world |= {"sh": sh[:, :1], "sh_rest": sh[:, 1:16]}
    else:
        world["sh"] = sh[:, :colour]
    world["background"] = torch.rand(3).to(device)

    precise = {name: for_reference(x) for name, x in world.items()}
    gaussians, cameras, keywords = parts(precise, model=model, **options)
    image, alphas = reference.render(gaussians, cameras, **keywords)
    for depth in (None, "accumulated"):
        result = infer(world, model=model, depth=depth, **options)
        assert decibels(result.colors, image[..., :3]) > LEAST_DECIBELS
        assert decibels(result.alphas, alphas) > LEAST_DECIBELS
    assert decibels(result.depths, image[..., 3:], peak=image[..., 3].max()) > LEAST_DECIBELS


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_expected_depth_is_right_in_faint_pixels_and_any_unit(device, unit):
    means, scales = unit * torch.tensor([[[0, 0, 7.0]], [[1.0, 1, 1]]])
    scene = Gaussians(means, torch.ones(1, 4), scales, colors=torch.ones(1, 3)).to(device)
    camera = Cameras.look_at([0, 0, 0], [0, 0, 1], 40, 50, 50)._replace(near=unit).to(device)
    result = render(scene, camera, depth="expected", inference=True)
    drawn = result.alphas > 0
    assert result.alphas[drawn].min() < 0.005
    assert (result.depths[drawn] / unit - 7).abs().max() < 1e-4
    assert not result.depths[~drawn].any()


def test_scenes_and_cameras_each_get_their_own_image(world_of, device):
    worlds = [world_of(90, [3]), world_of(90, [3])]
    world = {name: torch.stack([each[name] for each in worlds]) for name in worlds[0]}
    world["background"] = torch.rand(2, 3, 3).to(device)
    for colour in ({}, {"sh": None, "colors": torch.rand(2, 3, 90, 3).to(device)}):
        gaussians, cameras, keywords = parts(world | colour)
        result = assert_like_exact(gaussians, cameras, **keywords)
        assert result.means2d.shape == result.radii.shape == (2, 3, 0, 2)


@pytest.mark.parametrize(
    ("count", "size", "scale", "opacity", "spread"),
    [
        pytest.param(30_000, (70, 50), 0.002, 0.05, 0.05, id="long lists"),
        pytest.param(3000, (200, 130), 1, 0.02, 1, id="haze, with more entries than guessed"),
        pytest.param(300, (1500, 900), 0.02, 1, 1, id="many tiles"),
    ],
)
def test_crowded_scenes(device, count, size, scale, opacity, spread):
    assert_like_exact(*crowd(count, device, size=size, scale=scale, opacity=opacity, spread=spread))


@pytest.mark.parametrize("max_alpha", [0.999, 0.9])
def test_opaque_gaussians(device, max_alpha):
    scene, camera = crowd(5000, device, size=(333, 257), scale=0.02, opacity=1)
    assert_like_exact(scene._replace(opacities=None), camera, max_alpha=max_alpha)


def test_needles(device):
    scene, camera = crowd(200, device, size=(500, 300), scale=1, opacity=1)
    needles = scene._replace(scales=scene.scales * scene.scales.new_tensor([0.2, 1e-4, 1e-4]))
    assert_like_exact(needles, camera)


@pytest.mark.parametrize(
    "case", ["no blur", "five channels", "no colours", "no Gaussians", "no pixels"]
)
def test_what_half_precision_does_not_suit_is_drawn_exactly(world_of, device, case):
    world = world_of(0 if case == "no Gaussians" else 80)
    world |= {
        "no blur": {"blur": 0.0},
        "five channels": {"sh": None, "colors": torch.rand(80, 5).to(device).requires_grad_()},
        "no colours": {"sh": None},
        "no pixels": {"size": (0, 5)},
    }.get(case, {})
    gaussians, cameras, keywords = parts({}, **world, depth="expected")
    result = render(gaussians, cameras, inference=True, **keywords)
    assert all(map(torch.equal, result[:3], render(gaussians, cameras, **keywords)[:3]))
    assert not result.colors.requires_grad
    assert result.radii.shape == (0, 2)


@needs_gpu
@pytest.mark.parametrize("height", [3200, 3201])
def test_the_largest_image_and_the_next(height):
    assert_like_exact(*crowd(300, "cuda", size=(3840, height), scale=0.02, opacity=1))


def test_a_scene_out_of_sight_leaves_the_background(world_of, device):
    background = torch.rand(3).to(device)
    result = infer(world_of(), near=100.0, background=background)
    assert (result.colors == background).all()
    assert not result.alphas.any()
    assert result.entries == 0


@pytest.mark.parametrize("name", ["means", "quats", "scales", "opacities"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_broken_gaussian_is_culled(world_of, name, value):
    world = world_of()
    hidden = world | {"opacities": world["opacities"].clone()}
    hidden["opacities"][::5] = 0
    expected = infer(hidden).colors
    world[name][::5] = value
    assert torch.equal(infer(world).colors, expected)


def test_capacity(world_of, device):
    world = world_of(80, [3])
    expected = infer(world, depth="expected")
    needed = int(expected.entries)
    for capacity in (needed, needed + 5000):
        assert all(map(torch.equal, infer(world, depth="expected", capacity=capacity), expected))
    check_indices()
    for capacity in (needed - 1, 0):
        short = infer(world, depth="expected", capacity=capacity)
        assert short.entries == needed
        assert all(image.isnan().flatten(1).all(1).any() for image in short[:3])
        with pytest.raises(IndexError, match=f"in capacity on {device.type}"):
            check_indices()


@needs_gpu
@pytest.mark.unsanitized
def test_a_cuda_graph_needs_a_capacity(make_world):
    world = make_world(device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        with pytest.raises(ValueError, match="capacity: must be given"):
            infer(world)
        infer(world, capacity=1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"absgrad": torch.zeros(80, 2)}, "absgrad, inference: expected at most one"),
        ({"background": torch.zeros(4), "depth": "expected"}, r"background: expected shape \[3\]"),
        ({"blur": math.nan}, "blur: expected"),
        ({"sh_degree": 4}, "sh: expected at least 25"),
        ({"capacity": -1}, "capacity: expected"),
    ],
)
def test_bad_arguments(world_of, options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        infer(world_of(), **options)
