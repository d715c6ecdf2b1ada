import math
from functools import partial

import torch

from kernelyard import splat_raster
from kernelyard.splat_raster import GAUSPLAT, GSPLAT, INRIA, Cameras, Gaussians, reference
from kernelyard.splat_raster._ops import step, updates
from kernelyard.splat_raster._training.cloud import Cloud, Fields
from kernelyard.splat_raster._training.lessons import lesson_of, photograph_of
from kernelyard_testing import assert_all_near
from kernelyard_testing.properties import for_each_case

NOT_FINITE = (math.nan, math.inf, -math.inf)


@for_each_case
def test_spherical_harmonics(draw):
    shape, degree = [draw.size(20, 0) for _ in range(draw.size(2, 0))], draw.size(4, 0)
    tensors = [draw.floats(*shape, 3), draw.floats(*shape, draw.size(26, (degree + 1) ** 2), 3)]
    draw.poison(tensors[1])
    ours, exact = (partial(x.spherical_harmonics, degree=degree) for x in (splat_raster, reference))
    draw.compare(ours, exact, tensors)


@for_each_case
def test_image_loss(draw):
    shape = *[draw.size(2)] * draw.size(1, 0), draw.size(24, 11), draw.size(70, 11), draw.size(4)
    tensors, weight = [torch.rand(shape).to(draw.dtype) for _ in range(2)], draw.random()
    draw.poison(*tensors)
    # Scaled up, since the tolerance is absolute for values below 1.
    draw.compare(
        lambda x, y: 512 * splat_raster.image_loss(x, y, ssim_weight=weight),
        lambda x, y: 512 * reference.image_loss(x, y, ssim_weight=weight),
        tensors,
    )


def flat_scene(draw):
    """Means, conics, colours and opacities; radii and depths; and the picture's size."""
    count, size = draw.size(40, 0), (draw.size(36), draw.size(20))
    means = (torch.rand(count, 2) * 1.4 - 0.2) * torch.tensor(size)
    factors = torch.randn(count, 2, 2) * 5 * torch.rand(count, 1, 1)
    covariances = factors @ factors.mT + 0.3 * torch.eye(2)
    radii = (3.33 * covariances.diagonal(dim1=1, dim2=2).sqrt()).ceil()
    radii *= torch.rand(count, 1) > 0.1
    conics = covariances.inverse().flatten(1)[:, [0, 1, 3]]
    colors, opacities = torch.rand(count, draw.choice([3, draw.size(35)])), 1.3 * torch.rand(count)
    floats = [x.to(draw.dtype) for x in (means, conics, colors, opacities.clamp(max=1))]
    radii = radii.to(draw.choice([torch.int32, torch.int64]))
    return floats, radii, torch.randint(-3, 9, [count]).to(draw.dtype), size


@for_each_case
def test_bin_tiles(draw):
    (means, *_), radii, depths, size = flat_scene(draw)
    draw.poison(means, depths, values=NOT_FINITE)
    means = (means * 8).round() / 8  # so that a box's edge is exact
    actual = splat_raster.bin_tiles(*draw.placed(means, radii, depths), *size)
    expected = reference.bin_tiles(means.double(), radii, depths.double(), *size)
    assert torch.equal(actual.indices.cpu(), expected.indices)
    assert torch.equal(actual.ranges.cpu(), expected.ranges)


def without_broken(rows, function):
    """The reference knows nothing of culling for NaNs, so it gets those rows made transparent."""

    def run(*tensors):
        whole = torch.stack(
            [x.isfinite().unsqueeze(-1).flatten(1).all(1) for x in tensors[:rows]]
        ).all(0)
        *others, opacities = (x.nan_to_num(1, 1, 1) for x in tensors[:rows])
        return function(*others, opacities.where(whole, 0), *tensors[rows:])

    return run


@for_each_case
def test_rasterize(draw):
    (means, conics, colors, opacities), radii, depths, size = flat_scene(draw)
    ranges, indices = reference.bin_tiles(means.double(), radii, depths.double(), *size)
    if draw.chance(0.3):  # any lists will do
        indices = draw.indices(len(means), len(indices))
    tensors = [means, conics, opacities, colors, draw.floats(colors.shape[1]), ranges, indices]
    dialect = draw.choice([GSPLAT, INRIA, GAUSPLAT])

    def call(function, means, conics, opacities, colors, behind, *lists):
        tiles = splat_raster.TileLists(*lists)
        return function(
            means, conics, colors, opacities, tiles, *size, background=behind, dialect=dialect
        )

    ours, exact = (partial(call, x.rasterize) for x in (splat_raster, reference))
    bad = draw.misdirect(indices=(indices, len(means)), ranges=(ranges, len(indices) + 1))
    begins, ends = ranges.unbind(-1)
    listed = begins < ends  # any other range is empty, wherever it lies
    if bad == "indices" or (listed & ((begins < 0) | (ends > len(indices)))).any():
        return draw.refused(ours, tensors, bad)
    ranges *= listed[..., None]
    if not dialect.logit_opacity and draw.poison(*tensors[:3], values=NOT_FINITE):
        exact = without_broken(3, exact)
    return draw.compare(ours, exact, tensors, 1e-4)


def check_in_3d(draw, ours, exact):
    count, size = draw.size(35), (draw.size(36), draw.size(20))
    model, degree = draw.choice(["pinhole", "pinhole", "ortho", "fisheye"]), draw.size(4, 0)
    camera = Cameras.look_at(
        torch.randn(3) * 0.4 - torch.tensor([0, 0, 3]),
        [0, 0, 0],
        8 if model == "ortho" else 22,
        *size,
    )
    logs = draw.chance(0.5)
    scales, tint = 0.6 * torch.randn(count, 3) - 1.6, draw.choice(["sh", "colors"])
    tensors = [
        1.2 * torch.randn(count, 3),
        torch.randn(count, 4),
        scales if logs else scales.exp(),
        (1.2 * torch.rand(count)).clamp(0.001, 1),
        torch.randn(count, *([(degree + 1) ** 2, 3] if tint == "sh" else [draw.size(6)])) / 2,
        camera.viewmats,
        camera.Ks * (1 + 0.2 * torch.rand(3, 3)),
    ]
    tensors = [x.to(draw.dtype) for x in tensors]
    options = {"antialiased": draw.chance(0.3), "blur": draw.choice([0.3, 1.5])}

    def call(function, *given):
        gaussians = Gaussians(*given[:4], **{tint: given[4]}, log_scales=logs)
        return function(gaussians, Cameras(*given[5:], *size, model, near=0.3), **options)

    broken = draw.poison(tensors[0], tensors[1], tensors[3], values=NOT_FINITE)
    exact = without_broken(4, partial(call, exact)) if broken else partial(call, exact)
    draw.compare(partial(call, ours), exact, tensors, 1e-4)


@for_each_case
def test_project(draw):
    check_in_3d(draw, splat_raster.project, reference.project)


@for_each_case
def test_render(draw):
    def with_depth(*arguments, **options):
        colors, alphas, depths, *_ = splat_raster.render(*arguments, depth="accumulated", **options)
        return torch.cat([colors, depths], -1), alphas

    check_in_3d(draw, with_depth, reference.render)


@for_each_case
def test_a_training_step_has_the_gradients_of_render(draw):
    count, rest, shrink = draw.size(600), draw.size(5) ** 2 - 1, draw.size(3)
    shapes = (3,), (4,), (3,), (), (1, 3), (rest, 3)
    values = Fields(*(torch.randn(count, *shape).to(draw.device) for shape in shapes))
    values.scales.mul_(0.3).sub_(2), values.opacities.sub_(draw.choice([0, 3]))
    width, height = draw.size(50, 11), draw.size(30, 11)
    camera = Cameras.look_at([1, 0, -4], [0, 0, 0], 30, width, height).to(draw.device)
    camera = camera._replace(model=draw.choice(["pinhole", "fisheye"]))
    image, colour = torch.randint(256, [height, width, 3]).byte(), torch.rand(3)

    leaves = values.map(lambda x: x.clone().requires_grad_())
    rendered = splat_raster.render(leaves.gaussians(), camera, background=colour.to(draw.device))
    loss = splat_raster.image_loss(rendered.colors, image.to(draw.device) / 255)
    grads = torch.autograd.grad(loss, leaves, materialize_grads=True)

    # Shrinking undoes this enlargement, and drops the further pixels at the edges.
    large = image.repeat_interleave(shrink, 0).repeat_interleave(shrink, 1)
    (large,) = draw.placed(torch.nn.functional.pad(large, (0, 0, 0, shrink - 1, 0, shrink - 1)))
    intrinsics = camera.Ks * camera.Ks.new_tensor([[shrink], [shrink], [1]])
    view = splat_raster.View("large", large, camera._replace(Ks=intrinsics))
    colours = dict.fromkeys(["background", "backdrop"], colour.tolist())
    photograph = photograph_of(view, draw.device, shrink=shrink, **colours)
    cloud = Cloud(values)
    groups = cloud.groups(dict.fromkeys(Fields._fields, 1), lazy_harmonics=draw.chance(0.5))
    lesson = lesson_of(values, view, photograph, step.Options(ssim_weight=0.2))
    actual = step.descend(lesson, groups, updates.Penalties(), step=1)
    # From zero, Adam's first moment becomes a tenth of the gradient.
    assert_all_near([actual, *(10 * x for x in cloud.moments[0])], [loss, *grads], 1e-3)
