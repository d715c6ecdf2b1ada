import math
import random
from functools import partial

import pytest
import torch

from kernelyard.splat_raster import (
    GAUSPLAT,
    GSPLAT,
    INRIA,
    TileLists,
    bin_tiles,
    check_indices,
    rasterize,
    reference,
)
from kernelyard_testing import assert_all_near, assert_near, for_reference, golden, with_gradients
from kernelyard_testing.contract import Case, OperatorContract

GAUSSIANS = ("means2d", "conics", "colors", "opacities")
INPUTS = (*GAUSSIANS, "background", "ranges", "indices")


def draw(*tensors, size=(37, 21), function=rasterize, **options):
    *gaussians, background, ranges, indices = tensors
    return function(*gaussians, TileLists(ranges, indices), *size, background=background, **options)


def inputs(scene):
    return [scene[name] for name in INPUTS]


def check(scene, **options):
    actual = with_gradients(partial(draw, **options), inputs(scene))
    exact = partial(draw, function=reference.rasterize, **options)
    expected = with_gradients(exact, map(for_reference, inputs(scene)))
    assert_all_near(actual[:2], expected[:2])
    assert_all_near(actual[2:], expected[2:], 1e-4)


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self, make_scene):
        def make(size):
            scene = make_scene(60 * size)
            spare = 360 * size - len(scene["indices"])
            scene["indices"] = torch.nn.functional.pad(scene["indices"], (0, spare))
            return {name: scene[name] for name in INPUTS}

        return Case(draw, make)


@pytest.mark.parametrize("dialect", [GSPLAT, INRIA, GAUSPLAT], ids=["gsplat", "inria", "gausplat"])
@pytest.mark.parametrize("seed", range(12))
def test_random_scenes(backend, make_scene, dialect, seed):
    choose = random.Random(seed).choice
    size = choose([1, 9, 16, 41]), choose([3, 17, 32])
    channels = [1, 2, 3, 4, 5, 8, 9, 17, 37, 3, 3, 3][seed]
    scene = make_scene(choose([7, 33, 400]), *size, channels, choose([1.0, 4.0, 15.0]), backend)
    if dialect.logit_opacity:
        scene["opacities"] = scene["opacities"].logit(1e-3)
    check(scene, size=size, dialect=dialect)


def test_golden(backend):
    case = golden("splat_raster/stage_2d.npz", backend)
    starts, indices = case["isect_offsets"], case["flatten_ids"]
    ends = torch.cat([starts.flatten()[1:], starts.new_tensor([len(indices)])]).view_as(starts)
    names = (*GAUSSIANS, "backgrounds")
    leaves = [case[name].requires_grad_() for name in names]
    probe = torch.zeros_like(case["means2d"], requires_grad=True)
    images = draw(*leaves, torch.stack([starts, ends], -1), indices, size=(67, 37), absgrad=probe)
    assert_all_near(images, [case["render_colors"], case["render_alphas"]])
    incoming = [case["v_render_colors"], case["v_render_alphas"]]
    expected = [*(case[f"grad_{name}"] for name in names), case["absgrad_means2d"]]
    assert_all_near(torch.autograd.grad(images, [*leaves, probe], incoming), expected, 2e-4)


@pytest.mark.parametrize("channels", [3, 4, 8, 11, 32])
def test_absgrad_sums_each_pixels_magnitude(backend, make_scene, channels):
    tensors = inputs(make_scene(12, 9, 5, channels, device=backend))
    probe = torch.zeros_like(tensors[0], requires_grad=True)
    draw(*tensors, size=(9, 5), absgrad=probe).colors.sum().backward()
    means, *rest = map(for_reference, tensors)
    per_pixel = torch.autograd.functional.jacobian(
        lambda x: draw(x, *rest, size=(9, 5), function=reference.rasterize).colors.sum(2), means
    )
    assert_near(probe.grad, per_pixel.abs().sum((0, 1)), 1e-4)


@pytest.mark.parametrize("output", [0, 1])
def test_a_loss_on_one_output(device, make_scene, output):
    tensors = inputs(make_scene(device=device))
    actual = with_gradients(lambda *x: draw(*x)[output], tensors)
    exact = partial(draw, function=reference.rasterize)
    expected = with_gradients(lambda *x: exact(*x)[output], map(for_reference, tensors))
    assert_all_near(actual, expected, 1e-4)


def test_leading_axes_are_images(backend, make_scene):
    scenes = [make_scene(device=backend) for _ in range(3)]
    stacked = {n: torch.stack([s[n] for s in scenes]) for n in (*INPUTS[:5], "radii", "depths")}
    tiles = bin_tiles(stacked["means2d"], stacked["radii"], stacked["depths"], 37, 21)

    def one_by_one(*tensors):
        alone = [
            draw(*(x[i] for x in tensors), s["ranges"], s["indices"]) for i, s in enumerate(scenes)
        ]
        return [torch.stack(images) for images in zip(*alone, strict=True)]

    floats = [stacked[name] for name in INPUTS[:5]]
    actual = with_gradients(lambda *x: draw(*x, *tiles), floats)
    assert_all_near(actual, with_gradients(one_by_one, floats))
    floats[4] = floats[4][0]  # one background for all
    expected = with_gradients(lambda *x: draw(*x[:4], x[4].expand(3, 3), *tiles), floats)
    assert_all_near(with_gradients(lambda *x: draw(*x, *tiles), floats), expected)


@pytest.mark.parametrize("copies", [200, 1500])
def test_more_tiles_than_run_at_once(device, make_scene, copies):
    tensors = inputs(make_scene(20, device=device))

    def many(*x):
        return draw(*x[:5], x[5].expand(copies, -1, -1, -1), x[6])

    def one(*x):
        return [image.expand(copies, -1, -1, -1) for image in draw(*x)]

    assert_all_near(with_gradients(many, tensors), with_gradients(one, tensors), 1e-4)


def test_conics_that_are_not_ellipses(backend, make_scene):
    scene = make_scene(device=backend)
    scene["conics"][::3] = torch.randn(20, 3) * 0.05
    scene["conics"][1] = 0
    check(scene)


@pytest.mark.parametrize("name", ["means2d", "conics", "opacities"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_gaussian_that_is_not_finite_is_not_drawn(backend, make_scene, name, value):
    scene = make_scene(device=backend)
    hidden = {**scene, "opacities": scene["opacities"].clone()}
    hidden["opacities"][::5] = 0
    scene[name] = scene[name].clone()
    scene[name][::5] = value
    assert_all_near(with_gradients(draw, inputs(scene)), with_gradients(draw, inputs(hidden)))


@pytest.mark.parametrize(("count", "size"), [(0, (37, 21)), (5, (0, 21))])
def test_nothing_to_draw(backend, make_scene, count, size):
    scene = make_scene(count, *size, device=backend)
    colors, alphas, *gradients, _ = with_gradients(partial(draw, size=size), inputs(scene))
    assert torch.equal(colors, scene["background"].expand(21, size[0], 3))
    assert not alphas.any()
    assert_all_near(gradients, [torch.zeros_like(scene[name]) for name in GAUSSIANS])


def test_lists_are_taken_as_given(backend, make_scene):
    scene = make_scene(device=backend)
    scene["indices"] = torch.randint(60, (90,), device=backend)
    ranges = [[0, 90], [10, 50], [7, 3], [90, 90], [0, 90], [500, 0]]  # overlapping, and empty
    scene["ranges"] = torch.tensor(ranges, device=backend).view(2, 3, 2)
    check(scene)


@pytest.mark.parametrize("bad", [-1, 60, 2**31 - 1, 2**32])
def test_bad_entries_raise_or_are_skipped(device, make_scene, bad):
    scene = make_scene(device=device)
    scene["opacities"][0] = 0
    scene["indices"] = scene["indices"].long()
    scene["indices"][5] = 0
    expected = with_gradients(draw, inputs(scene))
    scene["indices"][5] = bad
    with pytest.raises(IndexError, match=rf"indices\[5\] is {bad}, outside the range \[0, 60\)"):
        draw(*inputs(scene))
    assert_all_near(with_gradients(partial(draw, check=False), inputs(scene)), expected)
    with pytest.raises(IndexError, match=f"indices on {device.type}"):
        check_indices()


def test_a_bad_entry_behind_an_opaque_wall_raises(device):
    wall = [torch.zeros(1, 2), torch.zeros(1, 3), torch.ones(1, 3), torch.ones(1), torch.zeros(3)]
    lists = [torch.tensor([[[0, 500]]]), torch.tensor([0] * 499 + [1])]
    with pytest.raises(IndexError, match=r"indices\[499\] is 1"):
        draw(*(x.to(device) for x in wall + lists), size=(16, 16))


@pytest.mark.parametrize(("side", "bad"), [(0, -1), (1, 10_000)])
def test_bad_ranges_raise(device, make_scene, side, bad):
    scene = make_scene(device=device)
    scene["ranges"][1, 2, side] = bad
    with pytest.raises(IndexError, match=rf"ranges\[1, 2, {side}\] is {bad}"):
        draw(*inputs(scene))
    unsound = draw(*inputs(scene), check=False).colors.isnan().any(2)
    assert unsound[16:, 32:].all()
    assert unsound.sum() == 5 * 5
    with pytest.raises(IndexError, match="ranges"):
        check_indices()


def test_a_colour_that_is_not_finite_stays_in_its_own_pixels(backend, make_scene):
    scene = make_scene(device=backend)
    marker = torch.zeros_like(scene["colors"])
    marker[::20] = 1
    touched = draw(*inputs({**scene, "colors": marker, "background": None})).colors > 0
    scene["colors"][::20] = math.nan
    assert 0 < touched.sum() < touched.numel()
    assert torch.equal(draw(*inputs(scene)).colors.isnan(), touched)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"size": (21, 37)},
            ValueError,
            r"ranges: expected shape \[\.\.\., 3, 2, 2\], got \[2, 3, 2",
        ),
        ({"size": (-1, 21)}, ValueError, "width: expected"),
        ({"size": (37, 2**21)}, ValueError, "height: expected"),
        ({"dialect": "inria"}, TypeError, "dialect: expected a Dialect"),
        ({"dialect": GSPLAT._replace(max_alpha="1")}, TypeError, "dialect.max_alpha"),
        ({"dialect": GSPLAT._replace(max_alpha=1.0)}, ValueError, "dialect.max_alpha"),
        ({"dialect": GSPLAT._replace(min_transmittance=0.0)}, ValueError, "dialect.min_trans"),
        ({"absgrad": torch.zeros(60, 2)}, ValueError, "absgrad: colors may have at most 32"),
    ],
)
def test_bad_arguments(make_scene, options, error, message):
    with pytest.raises(error, match=message):
        draw(*inputs(make_scene(channels=33)), **options)


@pytest.mark.huge
def test_offsets_past_2_to_the_31(device, make_scene):
    tensors = inputs(make_scene(channels=64, device=device))
    skipped, count = 2**31 // 64, 2**31 // (48 * 22 * 64) + 2

    def far_along(means, conics, colors, opacities, background, ranges, indices):
        """The same Gaussians as the last of very many, in the last of very many images."""
        padded = [
            torch.cat([x.new_zeros(skipped, *x.shape[1:]), x])
            for x in (means, conics, colors, opacities)
        ]
        all_ranges = ranges.new_zeros(count, 2, 3, 2)
        all_ranges[-1] = ranges
        images = draw(*padded, background, all_ranges, indices + skipped, size=(48, 22))
        return [x[-1] for x in images]

    expected = with_gradients(partial(draw, size=(48, 22)), tensors)
    assert_all_near(with_gradients(far_along, tensors), expected, 1e-4)
