"""One view's loss and gradients, against autograd on the float64 reference."""

import pytest
import torch

from kernelyard.splat_raster import reference, render
from kernelyard.splat_raster._training.cloud import Fields
from kernelyard.splat_raster._training.gradients import Wanted, gradients
from kernelyard.splat_raster._training.sight import points_along, sight_of
from kernelyard.splat_raster._training.targets import Target
from kernelyard_testing import assert_all_near, assert_near, for_reference


def random_fields(count, device, rest=3):
    shapes = (3,), (4,), (3,), (), (1, 3), (rest, 3)
    values = Fields(*(torch.randn(count, *shape).to(device) for shape in shapes))
    return values._replace(scales=0.3 * values.scales - 2)


def random_target(view, device, extras):
    size = view.image.shape[:2]
    view = view._replace(
        camera=view.camera.to(device),
        alpha=torch.randint(1, 255, size).byte() if "alpha" in extras else None,
        mask=torch.rand(size) < 0.7 if "mask" in extras else None,
    )
    return Target.of(view, torch.device(device), torch.rand(3).to(device))


@pytest.mark.parametrize(
    ("degree", "extras"),
    [(0, ""), (1, ""), (1, "mask"), (1, "alpha"), (1, "mask alpha exposure antialiased")],
)
def test_a_steps_gradients_are_autograds(device, still_life, degree, extras):
    values = random_fields(50, device, 3 * degree)
    target = random_target(still_life.train[0], device, extras)
    log_gains, antialiased = 0.3 * torch.randn(3) * ("exposure" in extras), "antialiased" in extras
    actual = gradients(
        values,
        target,
        degree=degree,
        ssim_weight=0.2,
        antialiased=antialiased,
        log_gains=log_gains.to(device) if "exposure" in extras else None,
        wanted=Wanted(viewmat=True),
    )

    inputs = *values, target.camera.viewmats, log_gains
    *leaves, viewmat, log_gains = (for_reference(x).requires_grad_() for x in inputs)
    camera = target.camera._replace(viewmats=viewmat, Ks=for_reference(target.camera.Ks))
    result = reference.render(Fields(*leaves).gaussians(), camera, antialiased=antialiased)
    colors = result.colors[..., :3] * log_gains.exp()  # the last channel is the depth
    image = colors + (1 - result.alphas) * for_reference(target.background)
    mask = torch.ones(1) if target.mask is None else for_reference(target.mask)
    loss = reference.image_loss(image * mask, for_reference(target.image) * mask)
    if target.alpha is not None:
        loss = loss + 0.1 * ((result.alphas - for_reference(target.alpha)) * mask).abs().mean()
    loss = loss / mask.mean()
    *expected, of_gains = torch.autograd.grad(loss, [*leaves[: 5 + degree], viewmat, log_gains])

    assert tuple(actual.fields) == Fields._fields[: 5 + degree]
    assert_all_near([actual.loss, *actual.fields.values(), actual.viewmat], [loss, *expected], 2e-3)
    if "exposure" in extras:
        assert_near(actual.log_gains, of_gains, 2e-3)


def test_blame_is_the_error_under_each_gaussian(device, still_life):
    values, target = random_fields(30, device), random_target(still_life.train[0], device, "mask")
    actual = gradients(values, target, degree=1, ssim_weight=0.2, wanted=Wanted(blame=True))
    scene = values.gaussians()
    image = render(scene, target.camera, background=target.background).colors
    one_each = scene._replace(sh=None, sh_rest=None, colors=torch.eye(30, device=device))
    weights = render(one_each, target.camera).colors
    errors = ((image - target.image).abs() * target.mask).sum(2, keepdim=True)
    assert_near(actual.blame, (weights * errors).sum((0, 1)), 1e-4)


def test_a_shrunk_target_shows_what_its_camera_sees(device, still_life):
    whole = random_target(still_life.train[0], device, "mask alpha")
    small = whole.shrunk(3)

    def blocks(picture):
        return picture[:, :63].reshape(16, 3, 21, 3, -1)

    assert (small.camera.width, small.camera.height) == (21, 16)
    assert_near(small.image, blocks(whole.image).mean((1, 3)))
    assert_near(small.alpha, blocks(whole.alpha).mean((1, 3)))
    assert torch.equal(small.mask, blocks(whole.mask).amin((1, 3)))
    points = still_life.points.to(device)
    assert_near(3 * sight_of(points, small.camera).pixels, sight_of(points, whole.camera).pixels)


def test_another_background_shows_where_alpha_is_low(still_life):
    subject, alpha, old, new = torch.rand(4, 5, 3), torch.rand(4, 5, 1), *torch.rand(2, 3)
    target = Target(still_life.train[0].camera, old.lerp(subject, alpha), old, alpha)
    assert_near(target.over(new).image, new.lerp(subject, alpha))
    assert target.over(new).background is new


@pytest.mark.parametrize("model", ["pinhole", "ortho", "fisheye"])
def test_sight_agrees_with_the_renderer(still_life, model):
    camera = still_life.train[2].camera._replace(model=model)
    pixels = torch.rand(30, 2) * torch.tensor([64, 48])
    points = points_along(pixels, 1 + torch.rand(30, 1), camera)[:, 0]
    scene = random_fields(30, "cpu")._replace(means=points, opacities=torch.ones(30)).gaussians()
    sight = sight_of(points, camera)
    assert sight.seen.all()
    assert_all_near([sight.pixels, render(scene, camera).means2d], [pixels, pixels], 1e-4)
    beside = points_along(pixels + torch.tensor([64, 0]), torch.ones(30, 1), camera)[:, 0]
    assert not sight_of(beside, camera).seen.any()
