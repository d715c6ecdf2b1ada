"""The budgeted strategy."""

import math
from dataclasses import replace

import pytest
import torch
from scipy.spatial.transform import Rotation

from kernelyard.splat_raster import Cameras, Capture, Recipe, Trainer, View, evaluate, train
from kernelyard.splat_raster._training.budgeted import Budgeted
from kernelyard.splat_raster._training.cloud import Cloud, Fields
from kernelyard_testing import assert_near, for_reference, needs_gpu
from kernelyard_testing.contract import torch_defaults


def budgeted(**fields):
    return Recipe(strategy="budgeted", **fields)


def strategy_for(first_count=0, focal_length=1150, **fields):
    strategy = Budgeted(budgeted(**fields), 2.0, unit=1.0, view_count=10, focal_length=focal_length)
    strategy.first_count = first_count
    return strategy


def random_cloud(count, device):
    shapes = (3,), (4,), (3,), (), (1, 3), (0, 3)
    values = Fields(*(torch.randn(count, *shape).to(device) for shape in shapes))
    values.opacities.clamp_(min=-3)
    return Cloud(values, [values.map(torch.ones_like), values.map(torch.ones_like)])


def adapt(strategy, step, cloud, *, pulls=None, blames=None):
    if pulls is not None:  # as if two views had seen each Gaussian
        tallies = torch.stack([2 * pulls, torch.full_like(pulls, 2)], 1)
        strategy.totals = torch.cat([tallies.flatten(), blames]).to(cloud.values.means.device)

    def make_generator(device):
        return torch.Generator(device).manual_seed(step)

    strategy.plan(step, cloud, make_generator)
    strategy.adapt(step, cloud, 0, make_generator)


def test_a_gaussian_splits_along_its_longest_axis(device):
    cloud = random_cloud(5, device)
    cloud.values.opacities[4] = math.log(0.004)
    before = cloud.values.map(lambda x: for_reference(x).clone())
    # The second splits. The third is not pulled, the fourth has no blame, and the last is dead.
    pulls, blames = torch.tensor([0, 1.1e-4, 0.9e-4, 1, 1]), torch.tensor([1, 1, 1, 0, 1.0])
    adapt(strategy_for(steps=1000), 60, cloud, pulls=pulls, blames=blames)

    after = cloud.values.map(for_reference)
    assert torch.equal(after.quats, before.quats[[0, 1, 1, 2, 3]])
    assert torch.equal(after.means[[0, 3, 4]], before.means[[0, 2, 3]])
    size, axis = before.scales[1].exp().max(0)
    axes = torch.from_numpy(Rotation.from_quat(before.quats[1].roll(-1).numpy()).as_matrix())
    offset = 1.35 * size * axes[:, axis]
    assert_near(after.means[1:3], before.means[1] + torch.stack([offset, -offset]))
    factors = torch.where(torch.arange(3) == axis, 0.55, 0.893)
    assert_near(after.scales[1:3].exp(), (before.scales[1].exp() * factors).expand(2, 3))
    assert_near(after.opacities[1:3].sigmoid(), 0.6 * before.opacities[1].sigmoid().expand(2))
    assert all(moment.scales[:, 0].tolist() == [1, 0, 0, 1, 1] for moment in cloud.moments)


@needs_gpu
@pytest.mark.unsanitized
def test_growth_does_not_wait_for_the_gpu(still_life):
    trainer = Trainer(still_life, budgeted(steps=200, max_gaussians=500), device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(110):  # with four refinements, a fading and three more degrees
            trainer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(trainer.gaussians.means) > 300


def test_candidates_are_drawn_in_proportion_to_blame(device):
    cloud, blames = random_cloud(20_000, device), torch.tensor([1, 3.0]).repeat(10_000)
    cloud.values.sh[:, 0, 0] = blames
    strategy = strategy_for(first_count=20_000, steps=1000, max_gaussians=21_000)
    adapt(strategy, 680, cloud, pulls=torch.ones(20_000), blames=blames)
    assert len(cloud) == 21_000
    halves = cloud.values.sh[cloud.moments[0].opacities == 0, 0, 0]
    assert (halves == 3).float().mean().item() == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize(("room", "weak_splits"), [(40, 0), (70, 20)])
def test_weakly_pulled_gaussians_split_only_after_all_the_others(device, room, weak_splits):
    cloud, is_weak = random_cloud(100, device), torch.arange(100) % 2 == 0
    cloud.values.sh[:, 0, 0] = is_weak
    strategy = strategy_for(first_count=100, steps=1000, max_gaussians=100 + room)
    pulls, blames = torch.where(is_weak, 2.9e-4, 3.1e-4), torch.where(is_weak, 1e3, 1e-3)
    adapt(strategy, 680, cloud, pulls=pulls, blames=blames)
    assert (len(cloud), cloud.values.sh[:, 0, 0].sum()) == (100 + room, 50 + weak_splits)


def test_the_means_move_by_a_share_of_a_pixel():
    rates = [strategy_for(focal_length=f).rates(0)["means"] for f in (60, 575, 1150, 9000)]
    assert rates == pytest.approx([2 * 0.115 / f for f in (500, 575, 1150, 1500)])


def test_the_last_ten_views_share_out_the_blame(device, still_life):
    trainer = Trainer(still_life, budgeted(steps=100, batch=2), device=device)

    def blames_after(steps):
        while trainer.steps_done < steps:
            trainer.step()
        return trainer.state_dict()["strategy"]["totals"][-200:]

    assert not blames_after(35).any()  # step 40 refines, by the views of steps 35 to 39
    blames = blames_after(36)
    assert 2 * 160 < blames.sum() < 2 * 201  # a view gives those that it shows a mean of 1
    assert blames.max() > 5 * blames.median() / 2


def test_a_run_from_a_scene_has_full_pictures_and_resumes_so(still_life):
    views = [
        View(name, image.repeat(2, 2, 1), camera._replace(width=128, height=96))
        for name, image, camera in still_life.train
    ]
    capture, recipe = still_life._replace(train=views), budgeted(steps=100)
    from_points, resumed = (Trainer(capture, recipe, device="cpu") for _ in range(2))
    from_scene = Trainer(capture, recipe, device="cpu", start=from_points.gaussians)
    resumed.load_state_dict(from_scene.state_dict())
    assert from_points.step() != from_scene.step() == resumed.step()


@pytest.mark.parametrize(("steps", "haste"), [(1000, 2.5), (30_000, 1)])
def test_every_schedule_is_a_share_of_the_run(steps, haste):
    strategy = strategy_for(first_count=100, steps=steps, max_gaussians=900)
    camera = Cameras.look_at([0, 0, -4], [0, 0, 0], 800, 800, 600)
    shares = [0, 0.15, 0.35, 0.45, 0.99]
    assert [strategy.shrink(int(share * steps), camera) for share in shares] == [5, 3, 2, 1, 1]
    assert strategy.shrink(0, camera._replace(height=70)) == 2
    assert [strategy.degree(step) for step in (0, steps * 3 // 10, steps)] == [0, 3, 3]
    rates = [strategy.rates(int(share * steps))["means"] for share in (0, 0.35, 1)]
    assert rates == pytest.approx([2 * haste * rate for rate in (1e-4, 1e-4, 3e-6)])
    rates = [strategy.rates(9)[name] for name in Fields._fields[1:]]
    assert rates == pytest.approx([1e-3 * haste, 5e-3 * haste, 0.025 * haste, 2.5e-3, 1e-4 * haste])
    for share, settling in [(0.6, 1), (0.8, 0.525), (1, 0.05)]:
        late = strategy.rates(int(share * steps))
        assert [late[name] for name in Fields._fields[1:]] == pytest.approx(
            [settling * rate for rate in rates]
        )

    cloud, counts = random_cloud(100, "cpu"), {}
    for step in range(0, steps - 1, min(steps // 50, 100)):
        ones = torch.ones(len(cloud))
        cloud.values.opacities.zero_()
        adapt(strategy, step, cloud, pulls=ones, blames=ones)
        counts[step / steps] = len(cloud)
        if step / steps in (0.1, 0.6):
            assert cloud.values.opacities.sigmoid().max().item() == pytest.approx(0.25)
        if step / steps >= 0.7:
            assert not cloud.values.opacities.any()
    assert 100 < counts[0.1] < counts[0.3] < counts[0.6] < 900 == counts[0.7] == counts[0.9]


@pytest.mark.parametrize(("steps", "share"), [(1000, 2.3e-3 * 1000 / 7**2), (9000, 0.1)])
def test_few_views_are_each_rendered_without_some_gaussians(device, still_life, steps, share):
    points = 0.3 * torch.randn(8000, 3)
    trainer = Trainer(
        Capture(still_life.train, points=points), budgeted(steps=steps), device=device
    )

    def unseen():
        trainer.step()
        return ~trainer.state_dict()["parameters"]["sh"]["first_moment"].any(2)[:, 0]

    trainer.gaussians.opacities.fill_(-4.5)  # so faint that none hides another
    trainer.gaussians.scales.fill_(-3)
    assert unseen().float().mean().item() == pytest.approx(share, rel=0.2)
    assert unseen().float().mean().item() < 2 * share**2  # others are dropped the next time


@pytest.mark.parametrize(("steps", "weight"), [(400, 0), (2000, 0.6 * (0.046 - 0.01))])
def test_very_few_views_bring_a_penalty_on_the_mean_opacity(steps, weight):
    penalties = strategy_for(steps=steps).penalties(random_cloud(9, "cpu"))
    assert penalties == pytest.approx((weight / 9, 0))


@pytest.mark.parametrize(("step", "clears"), [(800, True), (900, True), (850, False), (0, False)])
def test_haze_is_cleared_from_around_the_cameras(device, step, clears):
    strategy, cloud = strategy_for(steps=1000), random_cloud(5, device)
    eyes, points = torch.tensor([[0, 0, 0], [9, 0, 0.0]]), torch.tensor([[0, 2, 0], [9, 0, 4.0]])
    strategy.survey(eyes, points, device)  # so the balls have radii of 1 and 2
    cloud.values.means[:] = torch.tensor([[x, 0, 0] for x in (0.9, 1.1, 7.1, 6.9, 0.5)])
    cloud.values.opacities[:] = torch.tensor([0.4, 0.4, 0.1, 0.1, 0.6]).logit()
    for each in step, 999:
        adapt(strategy, each, cloud)
    kept = [1.1, 6.9, 0.5] if clears else [0.9, 1.1, 7.1, 6.9, 0.5]
    assert cloud.values.means[:, 0].tolist() == pytest.approx(kept)


@pytest.mark.parametrize("has_points", [True, False])
def test_a_trainer_clears_haze_as_far_as_the_points_allow(device, still_life, has_points):
    capture = still_life if has_points else Capture(still_life.train)
    trainer = Trainer(capture, budgeted(steps=1000), device=device)
    trainer.steps_done = 800
    eye = still_life.train[0].camera.viewmats.inverse()[:3, 3]
    trainer.gaussians.means[0] = 1.1 * eye  # behind that camera
    trainer.step()
    assert (trainer.gaussians.opacities < -10).nonzero().flatten().tolist() == [0] * has_points


def test_the_last_step_drops_the_dead():
    cloud = random_cloud(4, "cpu")
    cloud.values.opacities[1:] = math.log(0.004)
    adapt(strategy_for(steps=1000), 998, cloud)
    assert len(cloud) == 4
    adapt(strategy_for(steps=1000), 999, cloud)
    assert len(cloud) == 1


@pytest.mark.unsanitized
@pytest.mark.usefixtures("deterministic")
def test_it_learns_and_resumes_to_the_bit_with_every_option(device, still_life, tmp_path):
    options = {"exposure": True, "refine_poses": True, "antialiased": True}
    recipe = budgeted(steps=300, max_gaussians=240, batch=2, **options)
    trainer, other = (Trainer(still_life, recipe, device=device) for _ in range(2))
    assert len(trainer.gaussians.means) == 120
    while trainer.steps_done < recipe.steps:
        if trainer.steps_done == 198:  # with pulls and blames for the refinement at step 200
            torch.save(trainer.state_dict(), tmp_path / "state")
        trainer.step()
    assert evaluate(trainer.gaussians, still_life.test).psnr > 22
    assert 200 < len(trainer.gaussians.means) <= 240
    other.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    while other.steps_done < recipe.steps:
        other.step()
    for name in Fields._fields:
        assert torch.equal(getattr(trainer.gaussians, name), getattr(other.gaussians, name))


@pytest.mark.parametrize(("dtype", "device"), [(torch.float64, "meta"), (torch.bfloat16, "cpu")])
def test_torchs_defaults_and_modes_make_no_difference(still_life, dtype, device):
    pictures = {"alpha": torch.randint(255, [48, 64]).byte(), "mask": torch.rand(48, 64) < 0.9}
    views = [view._replace(**pictures) for view in still_life.train[:4]]
    options = {"exposure": True, "refine_poses": True, "antialiased": True}

    def outcome():
        recipe = replace(Recipe.for_capture(Capture(views)), steps=60, max_gaussians=60, **options)
        scene = train(Capture(views), recipe, device="cpu")
        return scene.means.tolist(), evaluate(scene, views[:1], fit_colors=True, fit_poses=True)

    expected = outcome()
    with torch_defaults(dtype, device), torch.inference_mode(device == "cpu"):
        assert outcome() == expected
