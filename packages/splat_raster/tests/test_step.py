"""The compiled training step, against autograd on the float64 reference."""

import pytest
import torch

from kernelyard.splat_raster import reference, render
from kernelyard.splat_raster._ops import step, updates
from kernelyard.splat_raster._training.cloud import Cloud, Fields
from kernelyard.splat_raster._training.lessons import gradients, lesson_of, photograph_of
from kernelyard.splat_raster._training.sight import points_along, sight_of
from kernelyard_testing import assert_all_near, assert_near, for_reference

SHOWN, BACKDROP = (0.9, 0.2, 0.4), (0.1, 0.7, 0.5)


def random_fields(count, device, degree=1):
    shapes = (3,), (4,), (3,), (), (1, 3), ((degree + 1) ** 2 - 1, 3)
    values = Fields(*(torch.randn(count, *shape).to(device) for shape in shapes))
    return values._replace(scales=0.3 * values.scales - 2)


def haze(count, device):
    """Faint Gaussians in one place, of which a pixel blends hundreds before it is covered."""
    values = random_fields(count, device)
    return values._replace(means=values.means / 5, opacities=values.opacities - 3)


def random_view(view, device, extras=""):
    size = view.image.shape[:2]
    return view._replace(
        camera=view.camera.to(device),
        alpha=torch.randint(1, 255, size).byte() if "alpha" in extras else None,
        mask=torch.rand(size) < 0.9 if "mask" in extras else None,
    )


def lesson_about(values, view, *, shrink=1, **options):
    photograph = photograph_of(
        view, values.means.device, background=SHOWN, backdrop=BACKDROP, shrink=shrink
    )
    return lesson_of(values, view, photograph, step.Options(ssim_weight=0.2), **options)


def reference_target(view, shrink):
    """The camera, the colours, the alphas or None, and the mask."""
    height, width = (side // shrink for side in view.image.shape[:2])

    def blocks(picture):
        whole = picture[: height * shrink, : width * shrink].double()
        return whole.reshape(height, shrink, width, shrink, -1)

    intrinsics = for_reference(view.camera.Ks) / torch.tensor([[shrink], [shrink], [1]])
    camera = view.camera._replace(Ks=intrinsics, width=width, height=height)
    colors, alphas = blocks(view.image).mean((1, 3)) / 255, None
    if view.alpha is not None:
        alphas = blocks(view.alpha).mean((1, 3)) / 255
        colors += (1 - alphas) * (torch.tensor(BACKDROP) - torch.tensor(SHOWN))
    mask = torch.ones(1) if view.mask is None else blocks(view.mask).amin((1, 3))
    return camera, colors, alphas, mask


@pytest.mark.parametrize(
    ("degree", "shrink", "extras"),
    [
        (0, 1, ""),
        (1, 1, "mask"),
        (2, 3, "alpha"),
        (1, 1, "mask alpha exposure antialiased"),
        (1, 3, "mask alpha haze"),
        (1, 1, "exposure blown-out"),
        (1, 1, "blown-out"),
    ],
)
def test_a_steps_gradients_are_autograds(backend, still_life, degree, shrink, extras):
    values = haze(900, backend) if "haze" in extras else random_fields(50, backend, degree)
    view = random_view(still_life.train[0], backend, extras)
    if "blown-out" in extras:
        view = view._replace(image=view.image.masked_fill(torch.rand(view.image.shape) < 0.5, 255))
        values.sh.add_(4)
    log_gains, antialiased = 0.3 * torch.randn(3) * ("exposure" in extras), "antialiased" in extras
    exposure = step.Exposure(log_gains.to(backend), torch.empty(4, device=backend))
    lesson = lesson_about(
        values,
        view,
        shrink=shrink,
        antialiased=antialiased,
        exposure=exposure if "exposure" in extras else None,
    )
    grad_viewmat = torch.empty(4, 4, device=backend)
    actual_loss, actual = gradients(lesson, values, grad_viewmat=grad_viewmat)

    inputs = *values, view.camera.viewmats, log_gains
    *leaves, viewmat, log_gains = (for_reference(x).requires_grad_() for x in inputs)
    camera, target, alphas, mask = reference_target(view, shrink)
    camera = camera._replace(viewmats=viewmat)
    result = reference.render(Fields(*leaves).gaussians(), camera, antialiased=antialiased)
    colors = result.colors[..., :3] * log_gains.exp()  # the last channel is the depth
    image = colors + (1 - result.alphas) * torch.tensor(BACKDROP)
    if "exposure" in extras:
        image = image.where((target < 253.5 / 255) | (image < target), target)
    loss = reference.image_loss(image * mask, target * mask)
    if alphas is not None:
        loss = loss + 0.1 * ((result.alphas - alphas) * mask).abs().mean()
    loss = loss / mask.mean()
    used = 6 if degree else 5
    *expected, of_gains = torch.autograd.grad(loss, [*leaves[:used], viewmat, log_gains])

    assert_all_near([actual_loss, *actual[:used], grad_viewmat], [loss, *expected], 2e-3)
    if "exposure" in extras:
        assert_near(exposure.grad[:3], of_gains, 2e-3)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("count", "degree"), [(1, 0), (45, 1), (700, 3), (130, 4)])
def test_descending_is_adam_on_the_penalised_gradients(backend, still_life, count, degree, lazy):
    values, view = random_fields(count, backend, degree), random_view(still_life.train[0], backend)
    values.means[::3] *= 5  # so that some are out of sight
    first = values.map(lambda x: 1e-4 * torch.randn_like(x))
    second = values.map(lambda x: 1e-8 * (0.5 + torch.rand_like(x)))
    lesson = lesson_about(values, view)
    expected_loss, grads = gradients(lesson, values)

    old, grads, means, squares = (x.map(for_reference) for x in (values, grads, first, second))
    opacities = old.opacities.sigmoid()
    grads.opacities.add_(2e-4 * opacities * (1 - opacities))
    grads.scales.add_(1e-3 * old.scales.exp())
    rates, expected = dict(zip(Fields._fields, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], strict=True)), []
    for name, value, grad, mean, square in zip(rates, old, grads, means, squares, strict=True):
        moves = ((grad != 0) | (not lazy or name != "sh_rest")).double()
        mean, square = mean.lerp(grad, moves / 10), square.lerp(grad**2, moves / 1000)
        stride = mean / (1 - 0.9**50) / (square / (1 - 0.999**50)).sqrt()
        expected += [value - moves * rates[name] * stride, mean, square]

    groups = Cloud(values, [first, second]).groups(rates, lazy_harmonics=lazy)
    loss = step.descend(lesson, groups, updates.Penalties(opacity=2e-4, scale=1e-3), step=50)
    actual = [tensor for group in groups for tensor in group[:3]]
    assert_all_near([loss, *actual], [expected_loss, *expected], 1e-4)


def test_blame_is_the_error_under_each_gaussian(backend, still_life):
    values, view = random_fields(30, backend), random_view(still_life.train[0], backend, "mask")
    values.means[0] = 99
    totals = torch.ones(90, device=backend)
    gradients(lesson_about(values, view, tallies=step.Tallies(totals, True, blame=True)), values)

    scene = values.gaussians()
    image = render(scene, view.camera, background=torch.tensor(BACKDROP).to(backend)).colors
    one_each = scene._replace(sh=None, sh_rest=None, colors=torch.eye(30, device=backend))
    weights = for_reference(render(one_each, view.camera).colors)
    _, target, _, mask = reference_target(view, 1)
    errors = ((for_reference(image) - target).abs() * mask).sum(2, keepdim=True)
    blames = (weights * errors).sum((0, 1))
    assert_near(totals[60:], 1 + blames / blames[blames > 0].mean(), 1e-4)


def test_blending_can_leave_the_pixels_that_are_nearly_covered(backend, still_life):
    values, view = random_fields(400, backend), random_view(still_life.train[0], backend)
    values.scales.fill_(1), values.opacities.fill_(-3)  # each dims every pixel a little
    exact = lesson_about(values, view)
    cut = exact._replace(options=exact.options._replace(covered=1 / 255))
    (loss, grads), (cut_loss, cut_grads) = gradients(exact, values), gradients(cut, values)
    assert 0 < abs(cut_loss - loss) < 1 / 255
    assert cut_grads.opacities.count_nonzero() < 0.85 * grads.opacities.count_nonzero()


def test_pulls_without_signs_are_no_smaller(backend, still_life):
    values, view = haze(400, backend), random_view(still_life.train[0], backend)
    signed, unsigned = torch.zeros(400, 2, device=backend), torch.zeros(1200, device=backend)
    for tallies in step.Tallies(signed), step.Tallies(unsigned, absgrad=True):
        gradients(lesson_about(values, view, tallies=tallies), values)
    pulls, view_counts = unsigned[:800].view(400, 2).unbind(1)
    assert torch.equal(view_counts, signed[:, 1])
    assert (pulls >= 0.999 * signed[:, 0]).all()
    assert pulls.sum() > 1.5 * signed[:, 0].sum() > 0
    assert not unsigned[800:].any()


def test_a_step_refuses_what_does_not_fit(device, still_life):
    values, view = random_fields(9, device), random_view(still_life.train[0], device)
    with pytest.raises(ValueError, match="at least one image of 11x11"):
        gradients(lesson_about(values, view, shrink=5), values)
    tallies = step.Tallies(torch.zeros(18, device=device), absgrad=True)
    with pytest.raises(ValueError, match="totals: expected shape"):
        gradients(lesson_about(values, view, tallies=tallies), values)
    rates = dict.fromkeys(Fields._fields, 1)
    groups = Cloud(random_fields(8, device)).groups(rates, lazy_harmonics=False)
    with pytest.raises(ValueError, match="rows: expected the six tensors"):
        step.descend(lesson_about(values, view), groups, updates.Penalties(), step=1)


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
