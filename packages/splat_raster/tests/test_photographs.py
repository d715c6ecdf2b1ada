"""Training on, and scoring against, photographs with masks, alpha, exposures and rough poses."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation

from kernelyard.splat_raster import (
    Capture,
    Gaussians,
    Recipe,
    Trainer,
    View,
    evaluate,
    render,
    train,
)
from kernelyard.splat_raster._training.corrections import corrected_pose
from kernelyard_testing import assert_near


@pytest.fixture
def truth():
    return Gaussians(
        means=0.6 * torch.randn(60, 3),
        quats=torch.randn(60, 4),
        scales=0.05 + 0.1 * torch.rand(60, 3),
        opacities=torch.full([60], 0.9),
        colors=0.1 + 0.6 * torch.rand(60, 3),
    )


def photographs(scene, views, *, with_alpha=False):
    result = []
    for name, _, camera in views:
        colors, alphas, *_ = render(scene, camera)
        alpha = (255 * alphas[..., 0]).round().byte() if with_alpha else None
        result.append(View(name, (255 * colors).round().byte(), camera, alpha=alpha))
    return result


def occluded(view, number, brightness):
    mask = torch.ones(48, 64, dtype=torch.bool)
    mask[15:30, 5 * number : 5 * number + 15] = False
    return view._replace(image=view.image.where(mask[..., None], brightness), mask=mask)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("strategy", ["default", "mcmc", "budgeted"])
def test_masked_pixels_make_no_difference(device, still_life, strategy):
    def trained(brightness):
        views = [occluded(view, n, brightness) for n, view in enumerate(still_life.train)]
        return train(
            Capture(views), Recipe(steps=60, strategy=strategy, max_gaussians=99), device=device
        )

    assert torch.equal(trained(0).means, trained(255).means)


def test_scores_count_only_what_a_mask_keeps(device, still_life, truth):
    (view,) = photographs(truth, still_life.test[:1])
    view, truth = view._replace(image=view.image + 10), truth.to(device)
    hidden = view._replace(mask=torch.zeros(48, 64, dtype=torch.bool))
    scores = evaluate(truth, [occluded(view, 4, 255), hidden])
    assert scores.psnr == pytest.approx(20 * math.log10(255 / 10), abs=0.05)
    assert scores == evaluate(truth, [occluded(view, 4, 0)])
    with pytest.raises(ValueError, match="masks leave no pixel"):
        evaluate(truth, [hidden])
    with pytest.raises(TypeError, match=r"views\[0\].mask: expected dtype bool"):
        evaluate(truth, [view._replace(mask=hidden.mask.byte())])
    with pytest.raises(ValueError, match=r"views\[0\].alpha: expected shape"):
        evaluate(truth, [view._replace(alpha=hidden.mask.byte().T)])


def test_a_black_subject_on_black_is_learnt_from_its_alpha(device, still_life, truth):
    black = truth._replace(colors=0 * truth.colors)
    capture = Capture(photographs(black, still_life.train, with_alpha=True))
    scene = train(capture, Recipe(steps=300, strategy="budgeted", max_gaussians=400), device=device)
    camera = still_life.train[3].camera
    result = render(scene, camera.to(device))
    assert_near(result.alphas, render(truth, camera).alphas, 0.25)
    assert result.colors.mean() < 0.02


def learnt(name, views, truth, device, **options):
    trainer = Trainer(Capture(views), Recipe(steps=280, **options), start=truth, device=device)
    for _ in range(280):
        trainer.step()
    return trainer.state_dict()["corrections"][name]["values"].cpu()


def test_each_photographs_exposure_is_learnt(device, still_life, truth):
    log_gains = 0.08 * torch.randn(7, 3).clamp(-2, 2)
    views = [
        photographs(truth._replace(colors=truth.colors * row.exp()), [view])[0]
        for view, row in zip(still_life.train, log_gains, strict=True)
    ]
    actual = learnt("exposure", views, truth, device, exposure=True)
    assert_near(actual, log_gains - log_gains.mean(0), 0.2)


def turned(view, turn):
    viewmat = corrected_pose(view.camera.viewmats, torch.cat([turn, torch.zeros(3)]), 1)
    return view._replace(camera=view.camera._replace(viewmats=viewmat))


def test_a_correction_turns_a_camera_about_itself_and_moves_it(still_life):
    viewmat, error = still_life.train[1].camera.viewmats.double(), 1e-3 * torch.randn(6).double()
    before, after = viewmat.inverse(), corrected_pose(viewmat, error, 7).inverse()
    assert_near(after[:3, 3] - before[:3, 3], 7 * error[3:], 1e-3)
    turn = Rotation.from_matrix((after[:3, :3] @ before[:3, :3].T).numpy()).as_rotvec()
    assert_near(torch.from_numpy(turn), error[:3], 1e-3)


def test_each_photographs_pose_is_corrected(device, still_life, truth):
    true_views, turns = photographs(truth, still_life.train), 0.006 * torch.randn(7, 3)
    views = [turned(v, turn) for v, turn in zip(true_views, turns - turns.mean(0), strict=True)]
    errors = learnt("poses", views, truth, device, refine_poses=True)
    extent = Trainer(Capture(views), start=truth).state_dict()["frame"]["extent"]

    def misplacement(viewmats):
        cameras = [v.camera._replace(viewmats=m) for v, m in zip(views, viewmats, strict=True)]
        pairs = zip(cameras, true_views, strict=True)
        return sum(
            (render(truth, a).means2d - render(truth, b.camera).means2d).norm() for a, b in pairs
        )

    # No correction is shared by all cameras, nor moves them all outwards: the scene would drift.
    eyes = torch.stack([view.camera.viewmats.inverse()[:3, 3] for view in views])
    assert errors.mean(0).abs().max() < 1e-7
    assert ((eyes - eyes.mean(0)) * errors[:, 3:]).sum().abs() < 1e-6
    given = [view.camera.viewmats for view in views]
    corrected = [corrected_pose(m, error, extent) for m, error in zip(given, errors, strict=True)]
    assert misplacement(corrected) < 0.4 * misplacement(given)


def test_a_score_can_fit_colours_and_poses(device, still_life, truth):
    tinted = truth._replace(colors=truth.colors * torch.tensor([1.3, 1, 0.7]))
    (view,), truth = photographs(tinted, still_life.test[:1]), truth.to(device)
    view = occluded(view, 4, 255)
    assert evaluate(truth, [view]).psnr < 35 < 50 < evaluate(truth, [view], fit_colors=True).psnr

    view, tinted = turned(view, torch.tensor([0.006, -0.006, 0])), tinted.to(device)
    with torch.inference_mode():
        fitted = evaluate(tinted, [view], fit_poses=True)
    assert fitted.psnr > evaluate(tinted, [view]).psnr + 8


def test_antialiased_training_keeps_gaussians_as_wide_as_the_pixels(device, still_life, truth):
    thin = truth._replace(means=truth.means / 3, scales=truth.scales / 1000)
    thin.means[0, 1] = -50  # no camera sees it
    scene = train(still_life, Recipe(steps=1, antialiased=True), start=thin, device=device)
    assert scene.antialiased
    viewmats = torch.stack([view.camera.viewmats for view in still_life.train])
    depths = (thin.means @ viewmats[:, 2, :3].T + viewmats[:, 2, 3]).amin(1)
    depths[0] = depths[1:].max()
    assert_near(scene.scales.exp(), (math.sqrt(0.2) * depths / 60)[:, None].expand(-1, 3), 1e-3)
