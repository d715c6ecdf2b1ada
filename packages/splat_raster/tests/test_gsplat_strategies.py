"""gsplat's strategies, called as `simple_trainer.py` and splatfacto call them."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation

from kernelyard.splat_raster.compat import gsplat
from kernelyard.splat_raster.compat.gsplat import DefaultStrategy, MCMCStrategy, _before_1_5_3
from kernelyard.splat_raster.compat.gsplat.relocation import compute_relocation
from kernelyard.splat_raster.compat.gsplat.strategy import ops
from kernelyard_testing import assert_near, for_reference

BINOMS = MCMCStrategy().initialize_state()["binoms"]


def model(device, sizes, opacities, **given):
    """Parameters and optimizers whose moments are ones. `ids` is frozen, and follows each row."""
    count = len(sizes)
    values = {
        "means": torch.randn(count, 3),
        "scales": (torch.as_tensor(sizes)[:, None] * torch.tensor([1, 0.5, 0.2])).log(),
        "quats": torch.randn(count, 4),
        "opacities": torch.as_tensor(opacities).logit(),
        "ids": torch.arange(count).float(),
    }
    params = torch.nn.ParameterDict(values | given).to(device)
    params["ids"].requires_grad_(False)
    optimizers = {name: torch.optim.Adam([x]) for name, x in params.items() if x.requires_grad}
    for name, optimizer in optimizers.items():
        ones = {key: torch.ones_like(params[name]) for key in ("exp_avg", "exp_avg_sq")}
        optimizer.state[params[name]] = {"step": torch.tensor(7.0), **ones}
    return params, optimizers


def kept_moments(params, optimizers, name="means"):
    """Which rows still have theirs. It also checks that each optimizer follows its parameter."""
    for key, optimizer in optimizers.items():
        assert optimizer.param_groups[0]["params"][0] is params[key]
        assert [state["step"] for state in optimizer.state.values()] == [7]
    assert not params["ids"].requires_grad
    moments = optimizers[name].state[params[name]]["exp_avg"]
    return moments.reshape(len(moments), -1)[:, 0].tolist()


def screen(device, gradients, radii):
    """The `info` of one camera of 2x2 pixels, where gradients need no scaling."""
    means2d = torch.zeros(1, len(gradients), 2, device=device)
    means2d.grad = means2d + torch.tensor(gradients, device=device)[:, None] * math.sqrt(0.5)
    radii = torch.tensor([radii], device=device).int()  # one for each, as in gsplat 1.4
    return {"means2d": means2d, "radii": radii, "width": 2, "height": 2, "n_cameras": 1}


def covariances(params):
    turns = torch.from_numpy(
        Rotation.from_quat(for_reference(params["quats"])[:, [1, 2, 3, 0]].numpy()).as_matrix()
    )
    return turns * (2 * for_reference(params["scales"])).exp()[:, None] @ turns.mT


def test_the_statistics_of_one_camera(device):
    params, optimizers = model(device, [0.3] * 3, [0.5] * 3)
    strategy = DefaultStrategy()
    state = strategy.initialize_state()
    for step, radii in enumerate([[1, 0, 2], [1, 0, 0], [1, 0, 0]]):
        if step == 2:  # a program may replace a sum, as a refinement does
            state["count"] = state["count"] + 10
        info = screen(device, [1.0, 2.0, 3.0], radii)
        strategy.step_post_backward(params, optimizers, state, step, info)
    assert_near(state["grad2d"], torch.tensor([3.0, 0, 3]))
    assert state["count"].tolist() == [13, 10, 11]


@pytest.mark.parametrize(("packed", "absgrad"), [(False, False), (False, True), (True, False)])
def test_the_statistics_of_several_cameras(make_world, device, packed, absgrad):
    world = make_world(cameras=[2], device=device)
    params, optimizers = model(device, [0.3] * 80, [0.5] * 80, means=world["means"])
    strategy = DefaultStrategy(absgrad=absgrad, refine_scale2d_stop_iter=10)
    strategy.check_sanity(params, optimizers)
    state = strategy.initialize_state()

    def differentiate(packed):
        image, _, info = gsplat.rasterization(
            params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid(),
            world["sh"][:, 0], world["viewmats"], world["Ks"], 37, 21,
            packed=packed, absgrad=absgrad,
        )  # fmt: skip
        strategy.step_pre_backward(params, optimizers, state, 1, info)
        image.square().mean().backward()
        return info

    for step in (1, 2):
        strategy.step_post_backward(params, optimizers, state, step, differentiate(packed), packed)
    dense = differentiate(packed=False)
    grads = for_reference(dense["means2d"].absgrad if absgrad else dense["means2d"].grad)
    radii = for_reference(dense["radii"])
    assert_near(state["grad2d"], 2 * (grads * torch.tensor([37, 21])).norm(dim=2).sum(0))
    assert_near(state["count"], 2 * (radii > 0).all(2).sum(0))
    assert_near(state["radii"], radii.amax((0, 2)) / 37)


@pytest.mark.parametrize(
    ("step", "options", "ids"),
    [
        (500, {}, [0, 1, 2, 3, 4, 5]),
        (650, {}, [0, 1, 2, 3, 4, 5]),
        (600, {}, [0, 1, 4, 5, 1, 2, 2]),
        (600, {"refine_scale2d_stop_iter": 601, "grow_scale2d": 2}, [0, 1, 4, 1, 2, 5, 2, 5]),
        (3100, {}, [0, 1, 5, 1, 2, 2]),
        (3100, {"refine_scale2d_stop_iter": 4000, "grow_scale2d": 9, "prune_scale2d": 2},
         [0, 1, 1, 2, 2]),
        (3100, {"pause_refine_after_reset": 101}, [0, 1, 2, 3, 4, 5]),
        (15_000, {}, [0, 1, 2, 3, 4, 5]),
    ],
)  # fmt: skip
def test_which_gaussians_are_cloned_split_and_pruned(step, options, ids, device):
    # They are: content; needy and small; needy and large; faint; huge; wide on the screen.
    params, optimizers = model(
        device, [0.1, 0.015, 0.1, 0.1, 0.3, 0.1], [0.5, 0.5, 0.5, 0.004, 0.5, 0.5]
    )
    info = screen(device, [1e-4, 3e-4, 3e-4, 0, 0, 0], [1, 1, 1, 1, 1, 5])
    strategy = DefaultStrategy(**options)
    state = strategy.initialize_state(scene_scale=2.0)
    strategy.step_post_backward(params, optimizers, state, step, info)
    assert params["ids"].tolist() == ids
    split = {2, 5} if ids.count(5) == 2 else {2} if ids.count(2) == 2 else set()
    is_old = [x not in split and x not in ids[:row] for row, x in enumerate(ids)]
    assert kept_moments(params, optimizers) == is_old
    if split:
        assert state["count"].tolist() == state["grad2d"].tolist() == [0] * len(ids)


@pytest.mark.parametrize(
    ("kind", "step", "resets"),
    [
        (DefaultStrategy, 0, False),
        (DefaultStrategy, 3000, True),
        (_before_1_5_3.DefaultStrategy, 0, True),
    ],
)
def test_the_reset_of_opacities(kind, step, resets, device):
    params, optimizers = model(device, [0.01, 0.01], [[0.5], [0.007]])
    strategy, info = kind(), screen(device, [0.0, 0.0], [1, 1])
    strategy.step_post_backward(params, optimizers, strategy.initialize_state(), step, info)
    assert_near(params["opacities"].sigmoid(), torch.tensor([[0.01 if resets else 0.5], [0.007]]))
    assert kept_moments(params, optimizers, "opacities") == [not resets] * 2
    assert kept_moments(params, optimizers) == [1, 1]


def test_the_halves_are_drawn_from_the_gaussian(device):
    count = 4000
    quats, means = torch.randn(4).repeat(count, 1), torch.ones(count, 3)
    params, optimizers = model(device, [2.0] * count, [0.75] * count, quats=quats, means=means)
    expected = covariances(params)[0]
    everything = torch.ones(count, dtype=torch.bool, device=device)
    ops.split(params, optimizers, {}, everything, revised_opacity=True)
    offsets = for_reference(params["means"]) - 1
    assert_near(offsets.T @ offsets / (2 * count), expected, 0.05)
    assert_near(covariances(params)[-1], expected / 1.6**2)
    assert_near(params["opacities"].sigmoid(), torch.full([2 * count], 0.5))


def shape_by_the_paper(opacity, copies):
    """Equation 9 of Kheradmand et al."""
    each = 1 - (1 - opacity) ** (1 / copies)
    terms = (
        math.comb(i, k) * (-1) ** k * each ** (k + 1) / math.sqrt(k + 1)
        for i in range(copies)
        for k in range(i + 1)
    )
    return each, opacity / sum(terms)


def test_compute_relocation(device):
    opacities = torch.tensor([0.3, 0.9, 0.5, 0.02, 0], device=device)
    scales, ratios = torch.rand(5, 3, device=device), torch.tensor([0, 2, 9, 80, 3], device=device)
    shapes = [*map(shape_by_the_paper, [0.3, 0.9, 0.5, 0.02], [1, 2, 9, 51]), (0, 1)]
    each, factors = torch.tensor(shapes, dtype=torch.float64).unbind(1)
    actual = compute_relocation(opacities, scales, ratios, BINOMS)
    assert_near(actual[0], each)
    assert_near(actual[1], for_reference(scales) * factors[:, None])


@pytest.mark.parametrize(("cap", "count"), [(1e6, 1050), (1010, 1010), (10, 1000)])
def test_mcmc_moves_the_dead_and_grows_to_its_cap(cap, count, device):
    opacities = [[0.8]] * 200 + [[0.2]] * 200 + [[0.001]] * 600
    params, optimizers = model(device, [0.1] * 1000, opacities)
    means, strategy = params["means"].detach().clone(), MCMCStrategy(cap_max=cap)
    strategy.step_post_backward(params, optimizers, strategy.initialize_state(), 600, {}, lr=0)
    ids = params["ids"].long()
    assert len(ids) == count
    assert ids[:400].tolist() == list(range(400))
    assert torch.equal(params["means"], means[ids])
    assert (ids[400:1000] < 200).float().mean().item() == pytest.approx(0.8, abs=0.06)
    assert ids.max() < 400
    # Copies together are as opaque as their source was.
    clear = torch.zeros(400, device=device).index_add(
        0, ids, (-params["opacities"][:, 0]).sigmoid().log()
    )
    assert_near(1 - clear.exp(), torch.tensor(opacities[:400])[:, 0])
    copies = ids[:1000].bincount().tolist()
    moments = kept_moments(params, optimizers)
    assert moments[:400] == [n == 1 for n in copies]
    assert not any(moments[1000:])
    if count == 1000:
        factors = [shape_by_the_paper(opacities[i][0], n)[1] for i, n in enumerate(copies)]
        assert_near(params["scales"][:, 0].exp(), 0.1 * torch.tensor(factors)[ids.cpu()])


def test_the_random_walk(device):
    opacities = torch.linspace(0.001, 0.05, 20)
    params, optimizers = model(device, [0.5] * 20, opacities, means=torch.zeros(3, 20).T)
    torch.manual_seed(1)
    noise = for_reference(torch.randn(20, 3, device=device))
    torch.manual_seed(1)
    strategy = MCMCStrategy(noise_lr=100)
    strategy.step_post_backward(params, optimizers, strategy.initialize_state(), 1, {}, lr=0.03)
    gates = (100 * (0.005 - opacities.double())).sigmoid()[:, None]
    assert_near(params["means"], 3 * gates * (covariances(params) @ noise[..., None])[..., 0])


def test_bad_input_is_named_and_changes_nothing():
    params, optimizers = model("cpu", [0.1, 0.1], [0.5, 0.5])
    both, info, before = torch.ones(2).bool(), screen("cpu", [0.0, 0.0], [1, 1]), dict(params)
    lacking = {name: x for name, x in optimizers.items() if name != "quats"}

    def step(info, packed=False, **options):
        strategy = DefaultStrategy(**options)
        strategy.step_post_backward(
            params, optimizers, strategy.initialize_state(), 1, info, packed
        )

    for message, call in {
        "mask: expected shape": lambda: ops.remove(params, optimizers, {}, both[:1]),
        "optimizers: expected the entries quats": lambda: ops.split(params, lacking, {}, both),
        "optimizers: expected one for each": lambda: MCMCStrategy().check_sanity(params, lacking),
        "state: .* sums": lambda: ops.remove(params, optimizers, {"sums": torch.ones(1)}, both),
        "params: there is no living": lambda: ops.relocate(params, optimizers, {}, both, BINOMS),
        "info: means2d has no gradient.*absgrad=True": lambda: step(info, absgrad=True),
        "info: it is of 1 Gaussians": lambda: step(screen("cpu", [0.0], [1])),
        "packed: expected False": lambda: step(info, packed=True),
        "reset_every: expected a positive": lambda: step(info, reset_every=0),
    }.items():
        with pytest.raises(ValueError, match=f"^{message}"):
            call()
    assert all(params[name] is x for name, x in before.items())
