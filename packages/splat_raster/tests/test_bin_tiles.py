import contextlib
import math
import os
import random

import pytest
import torch

from kernelyard.splat_raster import (
    GAUSPLAT,
    GSPLAT,
    TileLists,
    bin_tiles,
    check_indices,
    rasterize,
    reference,
)
from kernelyard_testing import golden
from kernelyard_testing.contract import Case, OperatorContract, exported, outside_cuda_graphs

BOXES = ("means2d", "radii", "depths")
SPLATS = ("means2d", "conics", "colors", "opacities")


def assert_same_lists(actual, expected):
    assert actual.ranges.dtype == actual.indices.dtype == torch.int32
    assert torch.equal(actual.ranges.cpu(), expected.ranges.cpu())
    assert torch.equal(actual.indices.cpu(), expected.indices.cpu())


def check(boxes, *size):
    assert_same_lists(
        bin_tiles(*boxes, *size), reference.bin_tiles(*(x.cpu() for x in boxes), *size)
    )


@pytest.fixture
def make_boxes(make_scene):
    def make(*arguments, **options):
        scene = make_scene(*arguments, **options)
        return [scene[name] for name in BOXES]

    return make


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self, make_boxes):
        return Case(
            lambda *boxes: bin_tiles(*boxes, 37, 21, capacity=5000),
            lambda size: dict(zip(BOXES, make_boxes(60 * size), strict=True)),
            differentiable=False,
        )


@pytest.mark.parametrize("seed", range(20))
def test_random_boxes(backend, make_boxes, seed):
    draw = random.Random(seed)
    size = draw.choice([1, 16, 17, 100, 333]), draw.choice([1, 15, 32, 250])
    count, spread = draw.choice([1, 33, 700, 20_000]), draw.choice([1.0, 10.0, 100.0])
    means, radii, depths = make_boxes(count, *size, spread=spread, device=backend)
    check([means, radii, depths - 10 if seed % 2 else torch.randn_like(depths)], *size)


def test_more_tiles_than_16_bits_number(backend):
    means, radii = torch.rand(40, 2) * 4200, torch.randint(1, 900, (40, 2))
    check([x.to(backend) for x in (means, radii, torch.rand(40))], 4200, 4200)


def test_golden(backend):
    case = golden("splat_raster/stage_2d.npz", backend)
    ranges, indices = bin_tiles(*(case[name] for name in BOXES), 67, 37)
    assert torch.equal(indices, case["flatten_ids"])
    assert torch.equal(ranges[..., 0], case["isect_offsets"])
    assert torch.equal(indices.bincount(minlength=600), case["tiles_per_gauss"].long())
    tiles = torch.repeat_interleave((ranges[..., 1] - ranges[..., 0]).flatten().long())
    assert torch.equal(tiles << 32 | case["depths"].view(torch.int32)[indices], case["isect_ids"])


def test_odd_values(backend, make_boxes):
    means, radii, depths = make_boxes(device=backend)
    means[0, 0], means[1, 1], means[2, 0], depths[3], radii[4, 0], radii[5] = (
        math.nan,
        math.inf,
        1e30,
        math.nan,
        0,
        -3,
    )
    radii[6:10] = 2**31 - 1
    depths[6], depths[7], depths[8], depths[9] = math.inf, -math.inf, 0.0, -0.0
    check([means, radii, depths], 37, 21)
    listed = set(bin_tiles(means, radii, depths, 37, 21).indices.tolist())
    assert listed & set(range(10)) == {6, 7, 8, 9}


def test_leading_axes_are_images(backend, make_boxes):
    scenes = [make_boxes(device=backend) for _ in range(6)]
    stacked = [torch.stack(x).unflatten(0, (2, 3)) for x in zip(*scenes, strict=True)]
    ranges, indices = bin_tiles(*stacked, 37, 21)
    assert ranges.shape == (2, 3, 2, 3, 2)
    for image, (boxes, own) in enumerate(zip(scenes, ranges.flatten(0, 1), strict=True)):
        alone = bin_tiles(*boxes, 37, 21)
        assert torch.equal(own - own.min(), alone.ranges)
        assert torch.equal(indices[own.min() : own.max()] - 60 * image, alone.indices)


@pytest.mark.parametrize(("count", "size"), [(0, (37, 21)), (5, (0, 21))])
@pytest.mark.parametrize("capacity", [None, 4])
def test_nothing_to_bin(backend, make_boxes, count, size, capacity):
    ranges, indices = bin_tiles(*make_boxes(count, device=backend), *size, capacity=capacity)
    assert ranges.shape == (2, math.ceil(size[0] / 16), 2)
    assert not ranges.any()
    assert indices.tolist() == [0] * (capacity or 0)


@pytest.mark.parametrize("spare", [0, 3000])
def test_spare_capacity_is_zero(backend, make_boxes, spare):
    boxes = make_boxes(device=backend)
    exact = bin_tiles(*boxes, 37, 21)
    padded = exact._replace(indices=torch.nn.functional.pad(exact.indices, (0, spare)))
    assert_same_lists(bin_tiles(*boxes, 37, 21, capacity=len(padded.indices)), padded)


@pytest.mark.parametrize("capacity", [0, 1, 41])
def test_overflow_is_reported_and_cannot_be_drawn(backend, make_scene, capacity):
    scene = make_scene(device=backend)
    boxes, needed = [scene[name] for name in BOXES], len(scene["indices"])
    with pytest.raises(IndexError, match=f"capacity: .* more than {capacity} entries; {needed} wo"):
        bin_tiles(*boxes, 37, 21, capacity=capacity)
    tiles = bin_tiles(*boxes, 37, 21, capacity=capacity, check=False)
    with pytest.raises(IndexError, match="capacity"):
        check_indices()
    with pytest.raises(IndexError, match="ranges"):
        rasterize(*(scene[name] for name in SPLATS), tiles, 37, 21)


@pytest.mark.unsanitized
def test_lists_past_the_limit_are_refused(device):
    means, radii = torch.zeros(4000, 2, device=device), torch.full((4000, 2), 2**20, device=device)
    with pytest.raises(ValueError, match=r"too many tiles: .* limit of 2147483646 entries"):
        bin_tiles(means, radii, means[:, 0], 2**14, 2**14)


@pytest.mark.unsanitized
def test_lists_past_the_memory_are_refused(device, monkeypatch):
    means, radii = torch.zeros(300, 2, device=device), torch.full((300, 2), 2**20, device=device)
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            torch.cuda.empty_cache()
            stack.callback(torch.cuda.set_per_process_memory_fraction, 1.0)
            torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.mem_get_info()[1])
        else:
            monkeypatch.setattr(os, "sysconf", lambda name: 2**15)  # pages, and their size
        with pytest.raises(torch.cuda.OutOfMemoryError, match="too many tiles: 314,572,800 list"):
            bin_tiles(means, radii, means[:, 0], 2**14, 2**14)


@pytest.mark.parametrize("length", [31, 33, 256, 257, 2048, 2049, 5000, 16_385, 140_000])
@pytest.mark.parametrize("capacity", [None, 300_000])
def test_long_lists(device, length, capacity):
    means = torch.full((length, 2), 8.0)
    means[::3, 0] = 16  # these enter the second tile too
    boxes = [means, torch.ones(length, 2, dtype=torch.int32), torch.randint(999, [length]) / 7]
    expected = reference.bin_tiles(*boxes, 37, 21)
    ranges, indices = bin_tiles(*(x.to(device) for x in boxes), 37, 21, capacity=capacity)
    assert_same_lists(TileLists(ranges, indices[: len(expected.indices)]), expected)


@pytest.mark.parametrize("dialect", [GSPLAT, GAUSPLAT], ids=["gsplat", "gausplat"])
@pytest.mark.parametrize("spread", [2.0, 15.0, 150.0])
def test_ellipses_enter_just_the_tiles_that_they_reach(backend, make_scene, dialect, spread):
    width, height = 320, 48
    scene = make_scene(100, width, height, spread=spread)
    means, conics, opacities = (scene[n].double() for n in ("means2d", "conics", "opacities"))

    def reached(points_per_pixel, least_alpha):
        """[tiles, Gaussians], from points between each tile's first and last pixel centres."""
        steps = torch.linspace(0, 15, 15 * points_per_pixel + 1) + dialect.pixel_center
        x, y = (torch.arange(0, size, 16)[:, None] + steps for size in (width, height))
        dx, dy = x[:, :, None, None] - means[:, 0], y[:, None, None, :, None] - means[:, 1]
        sigma = conics[:, 0] * dx * dx / 2 + conics[:, 1] * dx * dy + conics[:, 2] * dy * dy / 2
        return (opacities * (-sigma.amin((2, 3))).exp() >= least_alpha).flatten(0, 1)

    given = opacities.logit(1e-7) if dialect.logit_opacity else opacities
    ranges, indices = bin_tiles(
        *(scene[name].to(backend) for name in BOXES),
        width,
        height,
        conics=conics.to(backend),
        opacities=given.to(backend),
        dialect=dialect,
    )
    listed = torch.zeros(60, 100, dtype=torch.bool)
    for tile, (start, end) in enumerate(ranges.view(-1, 2).tolist()):
        own = indices[start:end].cpu()
        listed[tile, own] = True
        box_start, box_end = scene["ranges"].view(-1, 2)[tile]
        in_box = scene["indices"][box_start:box_end]
        assert torch.equal(own, in_box[listed[tile, in_box]])
    assert not (reached(1, 1 / 255) & ~listed).any()
    assert not (listed & ~reached(3, 0.7 / 255)).any()
    assert len(indices) < len(scene["indices"])


def test_conics_need_opacities(make_scene):
    scene = make_scene()
    with pytest.raises(ValueError, match="conics, opacities: expected both or neither"):
        bin_tiles(*(scene[name] for name in BOXES), 37, 21, conics=scene["conics"])


@pytest.mark.unsanitized
def test_compiles_without_a_capacity(device, make_boxes):
    boxes = make_boxes(device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = torch.compile(bin_tiles, fullgraph=True)(*boxes, 37, 21)
    assert_same_lists(actual, bin_tiles(*boxes, 37, 21))


@pytest.mark.unsanitized
def test_without_a_capacity_it_is_left_out_of_compiled_cuda_graphs(make_boxes):
    program = exported(lambda *boxes: bin_tiles(*boxes, 37, 21), make_boxes())
    assert outside_cuda_graphs(program) == ["bin_tiles"]
