import pytest
import torch

from kernelyard.splat_raster import GAUSPLAT, TileLists, reference
from kernelyard.splat_raster.compat import gausplat
from kernelyard_testing import assert_all_near, assert_near, for_reference, golden

NAMES = {
    "positions_2d": "means2d",
    "conics": "conics",
    "colors_rgb_3d": "colors",
    "opacities_3d": "opacities",
    "tile_point_ranges": "ranges",
    "point_indices": "indices",
}
SIZES = {"image_size_x": 67, "image_size_y": 37, "tile_count_x": 5, "tile_count_y": 3}


@pytest.fixture
def inputs(make_scene, device):
    scene = make_scene(200, 67, 37, device=device)
    scene["opacities"] = scene["opacities"].logit(1e-3)[:, None]
    return {theirs: scene[ours] for theirs, ours in NAMES.items()}


def backward(inputs, outputs, grad):
    return gausplat.rasterize_backward(
        **SIZES,
        **inputs,
        point_count=len(inputs["conics"]),
        colors_rgb_2d_grad=grad,
        point_rendered_counts=outputs.point_rendered_counts,
        transmittances=outputs.transmittances,
    )


@pytest.mark.parametrize("dtype", [torch.uint32, torch.int32, torch.int64])
def test_golden(backend, dtype):
    case = golden("splat_raster/gausplat_2d.npz", "cpu")
    case = {n: (x if x.is_floating_point() else x.to(dtype)).to(backend) for n, x in case.items()}
    inputs = {name: case[name] for name in NAMES}
    actual = gausplat.rasterize(**SIZES, **inputs)
    expected = gausplat.Outputs(*(case[name] for name in actual._fields))
    assert actual.point_rendered_counts.tolist() == expected.point_rendered_counts.tolist()
    assert_all_near(actual, expected)
    gradients = backward(inputs, expected, case["colors_rgb_2d_grad"])
    assert_all_near(gradients, [case[name] for name in gradients._fields], 2e-5)


def test_against_the_reference(inputs):
    inputs["opacities_3d"][:2, 0] = torch.tensor([100.0, -100.0])  # e^x / (1 + e^x) would overflow
    outputs = gausplat.rasterize(**SIZES, **inputs)
    grad = torch.randn_like(outputs.colors_rgb_2d)
    *leaves, ranges, indices = map(for_reference, inputs.values())
    means, conics, colors, logits = (x.requires_grad_() for x in leaves)
    image, alphas = reference.rasterize(
        means, conics, colors, logits[:, 0], TileLists(ranges, indices), 67, 37, dialect=GAUSPLAT
    )
    assert_near(outputs.colors_rgb_2d, image)
    assert_near(outputs.transmittances, 1 - alphas[..., 0])
    image.backward(for_reference(grad))
    halved = conics.grad * torch.tensor([1, 0.5, 1])
    assert_all_near(
        backward(inputs, outputs, grad), [colors.grad, halved, logits.grad, means.grad], 1e-4
    )


def test_errors_use_gausplats_names(inputs):
    outputs = gausplat.rasterize(**SIZES, **inputs)
    with pytest.raises(ValueError, match=r"tile_count_x, tile_count_y: expected \(5, 3\)"):
        gausplat.rasterize(**{**SIZES, "tile_count_x": 4}, **inputs)
    wrapped = torch.full_like(inputs["point_indices"], -1).view(torch.uint32)
    with pytest.raises(IndexError, match=r"point_indices\[0\] is 4294967295"):
        gausplat.rasterize(**SIZES, **{**inputs, "point_indices": wrapped})
    for count in (-1, 10_000):
        outputs.point_rendered_counts[3, 3] = count
        with pytest.raises(IndexError, match="point_rendered_counts: a pixel's count"):
            backward(inputs, outputs, outputs.colors_rgb_2d)
