import math
import random

import pytest
import torch

from kernelyard.splat_raster import (
    Cameras,
    Gaussians,
    bin_tiles,
    check_indices,
    project,
    rasterize,
    reference,
    render,
)
from kernelyard_testing import (
    assert_all_near,
    assert_near,
    for_reference,
    needs_gpu,
    with_gradients,
)
from kernelyard_testing.contract import Case, OperatorContract, exported, outside_cuda_graphs

MODELS = ["pinhole", "ortho", "fisheye"]


def call(function, world, size=(37, 21), **options):
    """Sorts the world's tensors and the options into Gaussians, Cameras and keywords."""
    given = {"near": 0.3, **world, **options}
    gaussians, cameras = (
        {name: given.pop(name) for name in kind._fields if name in given}
        for kind in (Gaussians, Cameras)
    )
    return function(
        Gaussians(**gaussians), Cameras(width=size[0], height=size[1], **cameras), **given
    )


def differentiated(function, world, **options):
    def run(*tensors):
        return [
            x
            for x in call(function, dict(zip(world, tensors, strict=True)), **options)
            if x is not None
        ]

    return with_gradients(run, world.values())


def images(*arguments, **options):
    colors, alphas, depths, *_ = render(*arguments, **options)  # torch 2.4 miscompiles a slice
    return colors, alphas, depths


def with_depth(*arguments, **options):
    """As the reference gives it."""
    colors, alphas, depths = images(*arguments, depth="accumulated", **options)
    return torch.cat([colors, depths], -1), alphas


def check(function, exact, world, **options):
    precise = {name: for_reference(x) for name, x in world.items()}
    actual = differentiated(function, world, **options)
    expected = differentiated(exact, precise, **options)
    results = len(actual) - len(world)
    assert_all_near(actual[:results], expected[:results], 2e-5)
    assert_all_near(actual[results:], expected[results:], 2e-4)


def vary(world, seed):
    """Puts the world into one of the forms that Gaussians may take, and returns its options."""
    choose = random.Random(seed).choice
    options = {"antialiased": choose([False, True]), "blur": choose([0.3, 0.3, 1.5])}
    options["min_radius"] = choose([0.0, 0.0, 4.0])
    if shape := [None, None, "log", 6, 9][seed % 5]:
        if shape == "log":
            world["scales"], options["log_scales"] = world["scales"].log(), True
        else:
            factors = torch.randn_like(world.pop("quats")[:, :3, None].expand(-1, 3, 3)) * 0.3
            factors = (factors + torch.eye(3).to(factors)) * world.pop("scales")[:, None]
            whole = (factors @ factors.mT).triu()
            world["covars"] = whole if shape == 9 else whole.flatten(1)[:, [0, 1, 2, 4, 5, 8]]
    if choose([False, True]):
        world["opacities"], options["logit_opacity"] = world["opacities"].logit(1e-4), True
    color = [0, 1, 2, 3, 4, "split", "one", 3.0, 1.0, 7.0, None][seed % 11]
    if isinstance(color, int):
        options["sh_degree"] = color
    elif isinstance(color, str):
        sh = world.pop("sh")
        world["sh"] = sh[:, :1]
        if color == "split":
            world["sh_rest"] = sh[:, 1:16]
    else:
        sh = world.pop("sh")
        if color:
            world["colors"] = sh[:, : int(color), 0]
    return options


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self, make_world):
        names = [*make_world(), "background"]

        def function(*tensors):
            world = dict(zip(names, tensors, strict=True))
            return call(images, world, depth="expected", capacity=9000)

        return Case(
            function, lambda size: {**make_world(70 * size, [2]), "background": torch.rand(3)}
        )


@pytest.mark.parametrize("seed", range(22))
def test_projection(backend, make_world, seed):
    model = MODELS[seed % 3]
    world = make_world([200, 31, 129][seed % 7 % 3], (), 25, model, backend)
    check(project, reference.project, world, model=model, **vary(world, seed))


@pytest.mark.parametrize("seed", range(22))
def test_images(backend, make_world, seed):
    model = MODELS[seed % 3]
    world = make_world([60, 150][seed % 2], (), 25, model, backend)
    options = vary(world, seed)
    if seed % 4 and ("sh" in world or "colors" in world):
        world["background"] = torch.rand(world.get("sh", world.get("colors")).shape[-1]).to(backend)
    cap = [0.999, 0.99, 0.5][seed % 4 % 3]
    check(with_depth, reference.render, world, model=model, max_alpha=cap, **options)


def test_colours_alone(backend, make_world):
    def exact(*arguments):
        image, alphas = reference.render(*arguments)
        return image[..., :3], alphas

    check(images, exact, make_world(300, device=backend))


def test_expected_depth_of_a_wall(backend):
    wall = Gaussians(*(torch.tensor([x]) for x in ([0.0, 0, 2.5], [1.0, 0, 0, 0], [9.0] * 3, 0.4)))
    camera = Cameras.look_at([0, 0, 0], [0, 0, 1], 20, 9, 7)
    result = render(wall.to(backend), camera.to(backend), depth="expected")
    assert result.colors.shape == (7, 9, 0)
    assert_near(result.depths, torch.full((7, 9, 1), 2.5))
    assert_near(result.alphas[3, 4], torch.tensor([0.4]))


@pytest.mark.parametrize("offset", [0.0, 1e-6, 1e-3, 0.1, 0.14, 0.15])
def test_fisheye_near_its_axis(backend, make_world, offset):
    world = make_world(20, device=backend)
    world["viewmats"] = torch.eye(4, device=backend)
    turn = torch.rand(20) * 7
    rays = torch.stack([offset * turn.cos(), offset * turn.sin(), torch.ones(20)], 1)
    world["means"] = (rays * (1 + torch.rand(20, 1))).to(backend)
    check(project, reference.project, world, model="fisheye")


def test_opacities_default_to_one(backend, make_world):
    world = make_world(device=backend)
    del world["opacities"]
    check(with_depth, reference.render, world, antialiased=True)


@pytest.mark.parametrize("colors", ["sh", "rgb", "features"])
@pytest.mark.parametrize("per_camera", [False, True])
def test_batches_of_scenes_and_cameras(backend, make_world, colors, per_camera):
    worlds = [make_world(45, [3], 4, device=backend) for _ in range(2)]
    batch = {name: torch.stack([world[name] for world in worlds]) for name in worlds[0]}
    tints = batch.pop("sh")
    if per_camera:
        tints = tints[:, None] + torch.randn(2, 3, 45, 4, 3).to(backend)
    name = "sh" if colors == "sh" else "colors"
    batch[name] = {"sh": tints, "rgb": tints[..., 0, :], "features": tints[..., 0]}[colors]
    batch["background"] = torch.rand(2, 3, batch[name].shape[-1]).to(backend)

    def one_by_one(gaussians, cameras, background):
        results = []
        for b, c in torch.cartesian_prod(torch.arange(2), torch.arange(3)).tolist():
            own = Gaussians(*(x[b] if torch.is_tensor(x) else x for x in gaussians))
            own = own._replace(**{name: getattr(own, name)[c]}) if per_camera else own
            camera = cameras._replace(viewmats=cameras.viewmats[b, c], Ks=cameras.Ks[b, c])
            results.append(reference.render(own, camera, background=background[b, c]))
        return [torch.stack(x).unflatten(0, (2, 3)) for x in zip(*results, strict=True)]

    check(with_depth, one_by_one, batch)


def test_each_gradient_alone(backend, make_world):
    world = make_world(cameras=[2], device=backend)
    world["sh"], world["sh_rest"] = world["sh"].split([1, 15], 1)

    def gradients(*names):
        leaves = {name: x.detach().requires_grad_(name in names) for name, x in world.items()}
        loss = call(render, leaves).colors.square().sum()
        return torch.autograd.grad(loss, [leaves[name] for name in names])

    assert_all_near([gradients(name)[0] for name in world], gradients(*world), 1e-4)


def test_stages_compose_to_the_renderer(backend, make_world):
    def by_stages(gaussians, cameras):
        means2d, conics, colors, opacities, radii, depths = project(gaussians, cameras)
        tiles = bin_tiles(means2d, radii, depths, 37, 21, conics=conics, opacities=opacities)
        assert len(tiles.indices) == render(gaussians, cameras).entries
        return rasterize(means2d, conics, colors, opacities, tiles, 37, 21)

    world = make_world(cameras=[2], device=backend)
    assert_all_near(differentiated(images, world), differentiated(by_stages, world), 1e-4)


def test_statistics_for_densification(backend, make_world):
    world = make_world(30, device=backend)
    world["means"].requires_grad_()
    probe = torch.zeros(30, 2, device=backend, requires_grad=True)
    result = call(render, world, size=(19, 13), absgrad=probe)
    result.means2d.retain_grad()
    result.colors.sum().backward()

    precise = {name: for_reference(x) for name, x in world.items()}
    means2d, *rest, radii, depths = call(reference.project, precise, size=(19, 13))
    tiles = reference.bin_tiles(means2d, radii, depths, 19, 13)
    per_pixel = torch.autograd.functional.jacobian(
        lambda x: reference.rasterize(x, *rest, tiles, 19, 13).colors.sum(2),
        means2d,
        vectorize=True,
    )
    assert torch.equal(result.radii.cpu(), radii)
    assert_near(result.means2d.grad, per_pixel.sum((0, 1)), 1e-4)
    assert_near(probe.grad, per_pixel.abs().sum((0, 1)), 1e-4)


@pytest.mark.parametrize("channels", [3, 40])
def test_deterministic_mode_repeats_to_the_bit(device, make_world, channels):
    world = make_world(1500 if channels == 3 else 200, [2], device=device)
    world["Ks"] = world["Ks"] * 4
    world["scales"][:3], world["opacities"] = 30, world["opacities"] / 4
    if channels != 3:
        world["colors"] = torch.rand(len(world.pop("sh")), channels).to(device)
    usual = differentiated(images, world, size=(150, 90))
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (differentiated(images, world, size=(150, 90)) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))
    assert_all_near(first, usual, 2e-4)


def test_threads_do_not_change_a_bit(make_world):
    world, threads, results = make_world(9000, [2]), torch.get_num_threads(), []
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            results.append(differentiated(images, world))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


def test_capacity_that_suffices_changes_nothing(backend, make_world):
    world = make_world(device=backend)
    needed = int(call(render, world).entries)
    for capacity in (needed, needed + 5000):
        assert_all_near(
            differentiated(images, world, capacity=capacity), differentiated(images, world), 1e-4
        )
    check_indices()


def test_overflow_is_never_drawn(backend, make_world):
    world = make_world(device=backend)
    needed = int(call(render, world).entries)
    assert call(render, world, capacity=needed - 1).entries == needed
    colors, alphas, *gradients = differentiated(images, world, capacity=needed - 1)
    assert colors.isnan().all()
    assert alphas.isnan().all()
    assert not any(gradient.any() for gradient in gradients)
    with pytest.raises(IndexError, match=f"in capacity on {backend.type}"):
        check_indices()


@needs_gpu
@pytest.mark.unsanitized
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_cuda_graph_follows_the_scene_and_reports_overflow(make_world, deterministic):
    world = {name: x.requires_grad_() for name, x in make_world(device="cuda").items()}

    def step(**options):
        colors = call(render, world, **options).colors
        return [colors.detach(), *torch.autograd.grad(colors.square().sum(), list(world.values()))]

    capacity, graph = int(call(render, world).entries) + 20, torch.cuda.CUDAGraph()
    torch.use_deterministic_algorithms(deterministic)
    try:
        with torch.cuda.graph(graph):
            with pytest.raises(ValueError, match="capacity: must be given"):
                step()
            results = step(capacity=capacity)
    finally:
        torch.use_deterministic_algorithms(False)
    world["scales"].data *= 0.8
    graph.replay()
    assert_all_near(results, step(), 1e-4)
    check_indices()
    world["scales"].data *= 5
    graph.replay()
    assert results[0].isnan().all()
    with pytest.raises(IndexError, match="capacity"):
        check_indices()


@pytest.mark.unsanitized
def test_compiles_without_a_capacity(device, make_world):
    world = make_world(device=device)
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = differentiated(torch.compile(images, fullgraph=True), world)
    assert_all_near(actual, differentiated(images, world), 1e-4)


@pytest.mark.unsanitized
def test_without_a_capacity_it_is_left_out_of_compiled_cuda_graphs(make_world):
    world = make_world()

    def draw(*tensors):
        return call(render, dict(zip(world, tensors, strict=True))).colors

    program = exported(draw, world.values())
    assert outside_cuda_graphs(program) == ["_draw"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("means", math.nan),
        ("means", math.inf),
        ("quats", 0.0),
        ("quats", math.nan),
        ("scales", math.inf),
        ("scales", 1e30),
        ("opacities", math.nan),
        ("opacities", math.inf),
        ("opacities", -1.0),
    ],
)
@pytest.mark.parametrize("model", MODELS)
def test_a_broken_gaussian_is_culled_and_the_rest_unchanged(device, make_world, name, value, model):
    world = make_world(model=model, device=device)
    hidden = {**world, "opacities": world["opacities"].clone()}
    hidden["opacities"][::5] = 0
    for spoilt, spoiler in [(name, value), ("sh", math.nan)]:
        world[spoilt] = world[spoilt].clone()
        world[spoilt][::5] = spoiler
    assert not call(render, world, model=model).radii[::5].any()
    actual, expected = (differentiated(images, w, model=model) for w in (world, hidden))
    assert_all_near(actual, expected, 1e-4)


@pytest.mark.parametrize("empty", ["gaussians", "cameras", "image", "view"])
def test_nothing_to_draw(backend, make_world, empty):
    world = make_world(
        0 if empty == "gaussians" else 9, [0 if empty == "cameras" else 2], device=backend
    )
    world["means"][:, 2] -= 100 * (empty == "view")
    background, width = torch.rand(3, device=backend), 0 if empty == "image" else 37
    colors, alphas, *gradients = differentiated(
        images, world, size=(width, 21), background=background
    )
    assert torch.equal(colors, background.expand(len(world["Ks"]), 21, width, 3))
    assert not alphas.any()
    assert_all_near(gradients, [torch.zeros_like(x) for x in world.values()])


def test_a_point_on_the_axis_is_a_dot_at_the_principal_point(backend):
    """Also nearer than Inria's fixed plane at 0.2."""
    point = Gaussians(*(torch.tensor([x]) for x in ([0.0, 0, 0.1], [1.0, 0, 0, 0], [0.0] * 3, 0.8)))
    intrinsics = torch.tensor([[50, 0, 12.5], [0, 50, 20.5], [0, 0, 1]])
    camera = Cameras(torch.eye(4), intrinsics, 40, 30).to(backend)
    alphas = render(point.to(backend), camera).alphas[..., 0].cpu()
    assert divmod(int(alphas.argmax()), 40) == (20, 12)
    assert_near(alphas[20, 11:14], 0.8 * torch.tensor([-0.5 / 0.3, 0, -0.5 / 0.3]).exp())
    assert not render(point.to(backend), camera._replace(near=0.2)).alphas.any()


def test_float64_is_computed_in_float32(device, make_world):
    world = make_world(device=device)
    actual = differentiated(images, {name: x.double() for name, x in world.items()})
    assert [x.dtype for x in actual] == [torch.float32] * 2 + [torch.float64] * len(world)
    assert_all_near(actual, differentiated(images, world), 1e-4)


def test_look_at():
    camera = Cameras.look_at([[1, 2, 3], [0, 0, 5]], [0, 0, 0], 100, 64, 48)
    assert_near(camera.viewmats[..., 3], torch.tensor([[0, 0, 14**0.5, 1], [0, 0, 5, 1]]))
    assert_near(camera.viewmats[1, :3, :3], torch.tensor([-1.0, 1, -1]).diag())
    assert camera.Ks.tolist() == [[[100, 0, 32], [0, 100, 24], [0, 0, 1]]] * 2
    with pytest.raises(ValueError, match=r"target: .* not in line"):
        Cameras.look_at([0, -1, 0], [0, 0, 0], 100, 64, 48)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quats": None}, "quats, scales, covars: expected either"),
        ({"covars": torch.ones(80, 6)}, "quats, scales, covars: expected either"),
        ({"quats": torch.ones(79, 4)}, r"quats: expected shape \[N=80, 4\], got \[79, 4\]"),
        ({"colors": torch.ones(80, 3)}, "colors, sh: expected at most one"),
        ({"sh": None, "sh_degree": 1}, "sh_degree: needs Gaussians with sh"),
        ({"sh": None, "sh_rest": torch.ones(80, 3, 3)}, "sh_rest: needs sh"),
        ({"sh": None, "colors": torch.ones(79, 5)}, r"colors: expected shape \[80, D\]"),
        ({"sh": None, "colors": torch.ones(80, 0)}, "colors: expected shape"),
        ({"sh_degree": 4}, "sh: expected at least 25 coefficients for degree 4, got 16"),
        ({"sh_degree": 5}, "sh_degree: expected an integer from 0 to 4"),
        ({"Ks": torch.ones(2, 3, 3)}, r"Ks: expected shape \[3, 3\]"),
        ({"means": torch.ones(2, 80, 3)}, r"viewmats: expected shape \[2, C, 4, 4\]"),
        ({"model": "ftheta"}, "model: expected one of 'pinhole'"),
        ({"near": math.nan}, "near, far: expected"),
        ({"blur": -1.0}, "blur: expected"),
        ({"max_alpha": 1.0}, "max_alpha: expected"),
        ({"depth": True}, "depth: expected one of None"),
        ({"background": torch.ones(4), "depth": "expected"}, r"background: expected shape \[3\]"),
        ({"absgrad": torch.ones(80)}, "absgrad: expected shape"),
        ({"capacity": -1}, "capacity: expected"),
        ({"size": (2**20, 2**20)}, "width, height: an image may have at most"),
    ],
)
def test_bad_arguments(make_world, options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        call(render, make_world(), **options)


@pytest.mark.huge
def test_offsets_past_2_to_the_31(device, make_world):
    world, skipped = make_world(device=device), 2**31 // 48

    def far_along(gaussians, cameras):
        """The same Gaussians, after very many that are culled."""
        padded = (
            torch.cat([x.new_zeros(skipped, *x.shape[1:]), x]) if torch.is_tensor(x) else x
            for x in gaussians
        )
        return images(Gaussians(*padded), cameras)

    assert_all_near(differentiated(far_along, world), differentiated(images, world), 1e-4)
