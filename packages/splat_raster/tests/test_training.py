import math
from dataclasses import replace

import pytest
import torch

from kernelyard.splat_raster import (
    Capture,
    Recipe,
    Trainer,
    evaluate,
    image_loss,
    reference,
    render,
    train,
)
from kernelyard.splat_raster._training.cloud import Cloud, Fields
from kernelyard.splat_raster._training.gradients import Gradients, gradients
from kernelyard.splat_raster._training.strategies import CloneAndSplit, Mcmc, shared_out
from kernelyard_testing import assert_all_near, assert_near, for_reference


def random_fields(count, device="cpu", rest=3):
    shapes = (3,), (4,), (3,), (), (1, 3), (rest, 3)
    values = Fields(*(torch.randn(count, *shape).to(device) for shape in shapes))
    return values._replace(scales=0.3 * values.scales - 2)


def seeded(device):
    return torch.Generator(device).manual_seed(5)


@pytest.mark.parametrize("degree", [0, 1])
def test_a_steps_gradients_are_autograds(device, still_life, degree):
    values, (_, image, camera) = random_fields(50, device, 3 * degree), still_life.train[0]
    camera, target, behind = camera.to(device), image.to(device) / 255, torch.rand(3).to(device)
    actual = gradients(values, degree, camera, target, behind, 0.2)
    leaves = Fields(*(x.clone().requires_grad_() for x in values))
    result = render(leaves.gaussians(), camera, background=behind)
    loss = image_loss(result.colors, target)
    expected = torch.autograd.grad(loss, [result.means2d, *leaves[: 5 + degree]])
    assert tuple(actual.fields) == Fields._fields[: 5 + degree]
    assert_all_near([actual.loss, actual.means2d, *actual.fields.values()], [loss, *expected], 1e-4)


@pytest.mark.parametrize("count", [1, 7, 6001])
def test_adam_is_torchs(backend, count):
    cloud, rates = Cloud(random_fields(count, backend)), [0.1, 0.2, 0.01, 0.5, 0.3, 0.02]
    plain = [for_reference(x) for x in cloud.values]
    groups = [{"params": [x], "lr": rate} for x, rate in zip(plain, rates, strict=True)]
    optimizer = torch.optim.Adam(groups, eps=1e-15)
    for step in range(1, 5):
        grads = [1e-9 * x * (torch.rand_like(x) > 0.3) for x in random_fields(count, backend)]
        cloud.adam(*(Fields(*part)._asdict() for part in (grads, rates)), step)
        for x, grad in zip(plain, grads, strict=True):
            x.grad = for_reference(grad)
        optimizer.step()
    assert_all_near(cloud.values, plain)


def test_cloning_splitting_and_pruning(backend, still_life):
    """Small and pulled; large and pulled; pulled in too few views; faint; pulled but unseen."""
    cloud = Cloud(random_fields(5, backend))
    cloud.values.scales[:] = torch.tensor([0.005, 0.05, 0.05, 0.05, 0.05]).log()[:, None]
    cloud.values.opacities[:] = torch.tensor([0.5, 0.5, 0.5, 0.004, 0.5]).logit()
    cloud.moments[0].means[:] = 1
    before, strategy = Fields(*map(torch.clone, cloud.values)), CloneAndSplit(Recipe(), 1)
    for pulls, radii in [([3, 3, 3, 3, 3], [1, 1, 1, 1, 0]), ([0, 3, 0, 0, 0], [0, 1, 1, 0, 0])]:
        means2d = torch.tensor(pulls)[:, None] * torch.tensor([0.6e-4 / 32, 0.8e-4 / 24])
        seen = torch.tensor(radii).int()[:, None].repeat(1, 2)
        grads = Gradients(None, None, means2d.to(backend), seen.to(backend))
        strategy.tally(600, grads, still_life.train[0].camera)
    strategy.adapt(600, cloud, 0, seeded)
    assert torch.equal(cloud.values.quats, before.quats[[0, 2, 4, 0, 1, 1]])
    assert torch.equal(cloud.values.means[:4], before.means[[0, 2, 4, 0]])
    assert_near(cloud.values.scales[4:].exp(), torch.full((2, 3), 0.05 / 1.6))
    assert 0 < (cloud.values.means[4:] - before.means[1]).norm(dim=1).min() < 0.3
    assert cloud.moments[0].means[:, 0].tolist() == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("step", "steps", "reset"),
    [(0, 7000, False), (3000, 7000, True), (3000, 3100, False), (15_000, 30_000, False)],
)
def test_when_opacities_are_reset(step, steps, reset):
    cloud = Cloud(random_fields(50))
    CloneAndSplit(Recipe(steps=steps), 1).adapt(step, cloud, 0, seeded)
    assert (cloud.values.opacities.sigmoid().max() <= 0.010001) == reset


@pytest.mark.parametrize(("opacity", "copies"), [(0.3, 1), (0.9, 2), (0.02, 7), (0.999, 51)])
def test_copies_cover_what_their_source_did(opacity, copies):
    each, shrink = shared_out(torch.tensor([opacity]).double(), torch.tensor([copies]))
    x = torch.linspace(-12, 12, 4801).double()
    together = 1 - (1 - each * (-((x / shrink) ** 2) / 2).exp()) ** copies
    assert together.max().item() == pytest.approx(opacity)
    assert torch.trapezoid(together, x).item() == pytest.approx(opacity * math.sqrt(2 * math.pi))


def test_mcmc_jitters_the_faint_and_replaces_the_dead(backend):
    cloud, strategy = Cloud(random_fields(200, backend)), Mcmc(Recipe(max_gaussians=205), 1)
    cloud.values.opacities[:100] -= 7
    before = Fields(*map(for_reference, cloud.values))
    strategy.adapt(601, cloud, 1e-4, seeded)
    noise = for_reference(torch.randn(200, 3, generator=seeded(backend), device=backend))
    gate = (100 * (0.005 - before.opacities.sigmoid())).sigmoid()
    steps = reference._covariances(before.gaussians()) @ noise[..., None]
    assert_near(cloud.values.means, before.means + 50 * gate[:, None] * steps[..., 0])
    strategy.adapt(700, cloud, 0, seeded)
    assert len(cloud) == 205
    assert cloud.values.opacities.sigmoid().min() > 0.00499


@pytest.mark.unsanitized
@pytest.mark.parametrize("strategy", ["default", "mcmc"])
def test_it_learns_and_resumes_to_the_bit(backend, still_life, strategy, tmp_path):
    recipe = Recipe(steps=1150, strategy=strategy, max_gaussians=300)
    trainer, other = (Trainer(still_life, recipe, device=backend) for _ in range(2))
    assert evaluate(trainer.gaussians, still_life.test).psnr < 20
    while trainer.steps_done < recipe.steps:
        if trainer.steps_done == 850:
            torch.save(trainer.state_dict(), tmp_path / "state")
        trainer.step()
    assert evaluate(trainer.gaussians, still_life.test).psnr > 25
    assert 200 < len(trainer.gaussians.means) <= 300
    other.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    while other.steps_done < recipe.steps:
        other.step()
    if torch.are_deterministic_algorithms_enabled():
        for ours, theirs in zip(trainer.gaussians, other.gaussians, strict=True):
            assert torch.equal(ours, theirs) if torch.is_tensor(ours) else ours == theirs


def test_a_checkpoint_of_another_run_is_refused(still_life, tmp_path):
    recipe, path = Recipe(steps=2), tmp_path / "checkpoint"
    train(still_life, recipe, checkpoint=path, checkpoint_seconds=0)
    with pytest.raises(ValueError, match="checkpoint: its steps is 2, and this run's is 3"):
        train(still_life, replace(recipe, steps=3), checkpoint=path)
    with pytest.raises(ValueError, match="checkpoint: it is of other pictures"):
        train(Capture(still_life.test), recipe, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="checkpoint: it is damaged"):
        train(still_life, recipe, checkpoint=path)


def test_bad_arguments(still_life):
    view = still_life.train[0]
    for capture, error, message in [
        (Capture([]), ValueError, "capture.train: expected at least one view"),
        (Capture([view._replace(image=view.image[1:])]), ValueError, r"train\[0\].image: expected"),
        (Capture([view._replace(image=view.image / 255)]), TypeError, "expected dtype uint8"),
        (
            still_life._replace(colors=torch.ones(3, 3)),
            ValueError,
            "capture.colors: expected shape",
        ),
        (still_life._replace(background=(255, 0, 0)), ValueError, "background: expected"),
        ("a/folder", TypeError, "capture: expected a Capture"),
    ]:
        with pytest.raises(error, match=message):
            Trainer(capture)
    for name, value in {"steps": 0, "strategy": "fast", "sh_degree": 5, "ssim_weight": -1}.items():
        with pytest.raises(ValueError, match=f"{name}: expected"):
            Recipe(**{name: value})
