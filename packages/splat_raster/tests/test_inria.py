import math

import pytest
import torch

from kernelyard.splat_raster import INRIA, TileLists, reference
from kernelyard.splat_raster.compat.diff_gaussian_rasterization import (
    GaussianRasterizationSettings,
    GaussianRasterizer,
)
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients

WIDTH, HEIGHT = 53, 35


def make_settings(viewmat, **changes):
    """The projection is off centre, which moves the splats but not their Jacobians."""
    clip = viewmat.new_tensor(
        [[1 / 0.8, 0, 0.1, 0], [0, 1 / 0.5, 0, 0], [0, 0, 1, -0.01], [0, 0, 1, 0]]
    )
    background, position = viewmat.new_tensor([0.1, 0.5, 0.9]), viewmat.inverse()[:3, 3] + 0.1
    matrices = viewmat.T, (clip @ viewmat).T
    settings = GaussianRasterizationSettings(
        HEIGHT, WIDTH, 0.8, 0.5, background, 1.0, *matrices, 3, position, False, False
    )
    return settings._replace(**changes)


def make_inputs(world):
    return {
        "means3D": world["means"],
        "means2D": torch.full_like(world["means"], math.nan),
        "opacities": world["opacities"][:, None],
        "shs": world["sh"],
        "scales": world["scales"],
        "rotations": world["quats"] * 0.5,
    }


def covariances(scales, rotations):
    w, x, y, z = rotations.T
    turn = [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y),
            2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x),
            2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)]  # fmt: skip
    factors = torch.stack(turn, 1).view(-1, 3, 3) * scales[:, None]
    return factors @ factors.mT


def written_out(s, means3D, means2D, opacities, **given):
    """Inria's rules, in the dtype of the tensors."""
    size, tangents = means3D.new_tensor([WIDTH, HEIGHT]), means3D.new_tensor([s.tanfovx, s.tanfovy])
    points = torch.nn.functional.pad(means3D, (0, 1), value=1)
    local, clip = points @ s.viewmatrix, points @ s.projmatrix
    z = local[:, 2:3]
    ndc = clip[:, :2] / (clip[:, 3:] + 1e-7) + (means2D - means2D.detach())[:, :2]
    centres = ((ndc + 1) * size - 1) / 2

    if "cov3D_precomp" in given:
        spatial = given["cov3D_precomp"][:, [0, 1, 2, 1, 3, 4, 2, 4, 5]].view(-1, 3, 3)
    else:
        spatial = covariances(given["scales"] * s.scale_modifier, given["rotations"])
    slopes = (local[:, :2] / z).clamp(-1.3 * tangents, 1.3 * tangents)
    jacobians = torch.cat([torch.eye(2).to(z).expand(len(z), 2, 2), -slopes[..., None]], 2)
    jacobians = (size / (2 * tangents * z))[..., None] * jacobians @ s.viewmatrix[:3, :3].T
    sharp = jacobians @ spatial @ jacobians.mT
    blurred = sharp + 0.3 * torch.eye(2)
    opacities = opacities[:, 0]
    if s.antialiasing:
        opacities = opacities * (sharp.det() / blurred.det()).clamp(min=2.5e-5).sqrt()

    middle = (blurred[:, 0, 0] + blurred[:, 1, 1]) / 2
    radii = (3 * (middle + (middle**2 - blurred.det()).clamp(min=0.1).sqrt()).sqrt()).ceil()
    grid = (size / 16).ceil()
    low = ((centres - radii[:, None]) / 16).trunc().clamp(0 * grid, grid)
    high = ((centres + radii[:, None] + 15) / 16).trunc().clamp(0 * grid, grid)
    kept, order = (low < high).all(1) & (z[:, 0] > 0.2), z[:, 0].argsort(stable=True)
    tiles = torch.cartesian_prod(*(torch.arange(n) for n in grid.flip(0).int())).flip(1)[:, None]
    enters = (((low <= tiles) & (tiles < high)).all(2) & kept)[:, order]
    ends = enters.sum(1).cumsum(0)
    ranges = torch.stack([ends - enters.sum(1), ends], 1).view(*grid.flip(0).int(), 2)

    colors = given.get("colors_precomp")
    if colors is None:
        sh = torch.cat([given[name] for name in ("dc", "shs") if name in given], 1)
        colors = reference.spherical_harmonics(means3D - s.campos, sh, degree=s.sh_degree)
        colors = (colors + 0.5).clamp(min=0)
    image = reference.rasterize(
        centres,
        blurred.inverse().flatten(1)[:, [0, 1, 3]],
        torch.cat([colors, 1 / z], 1),
        opacities,
        TileLists(ranges, order[enters.nonzero()[:, 1]]),
        WIDTH,
        HEIGHT,
        background=torch.nn.functional.pad(s.bg, (0, 1)),
        dialect=INRIA,
    ).colors.permute(2, 0, 1)
    return (image[:3], (radii * kept).int(), image[3:])[: 2 if s.antialiasing is None else 3]


def differentiated(function, inputs):
    return with_gradients(lambda *x: function(**dict(zip(inputs, x, strict=True))), inputs.values())


@pytest.mark.parametrize(
    ("form", "changes"),
    [
        ("usual", {}),
        ("usual", {"antialiasing": False, "sh_degree": 1, "scale_modifier": 1.7}),
        ("usual", {"antialiasing": True, "scale_modifier": 0.3, "prefiltered": True}),
        ("tiny", {"antialiasing": True}),
        ("dc", {"antialiasing": False, "sh_degree": 2}),
        ("precomputed", {"scale_modifier": 5.0, "debug": True}),
    ],
)
def test_against_the_rules_in_float64(backend, make_world, form, changes):
    world = make_world(150)
    inputs = make_inputs(world)
    if form == "tiny":
        inputs["scales"][::2], inputs["opacities"][::2] = 1e-4, 1
    elif form == "dc":
        inputs["dc"], inputs["shs"] = inputs["shs"].split([1, 15], 1)
    elif form == "precomputed":
        whole = covariances(inputs.pop("scales"), inputs.pop("rotations"))
        inputs["cov3D_precomp"] = whole.flatten(1)[:, [0, 1, 2, 4, 5, 8]]
        inputs["colors_precomp"] = inputs.pop("shs")[:, 0]
    settings = make_settings(world["viewmats"], **changes)

    def converted(convert):
        return settings._make(convert(x) if torch.is_tensor(x) else x for x in settings)

    rasterizer = GaussianRasterizer(converted(lambda x: x.to(backend)))
    actual = differentiated(rasterizer, {name: x.to(backend) for name, x in inputs.items()})
    precise = {name: for_reference(x).nan_to_num() for name, x in inputs.items()}
    expected = differentiated(lambda **x: written_out(converted(for_reference), **x), precise)
    assert torch.equal(actual[1].cpu(), expected[1])
    assert actual[0].is_contiguous()
    assert_near(actual[0], expected[0], 2e-5)
    assert_all_near(actual[2:], expected[2:], 2e-4)


def test_the_near_plane(device, make_world):
    inputs = make_inputs(make_world(4, device=device))
    inputs["means3D"] = torch.tensor([[0, 0, z] for z in (-1, 0.2, 0.21, 5)], device=device)
    rasterizer = GaussianRasterizer(make_settings(torch.eye(4, device=device)))
    assert rasterizer.markVisible(inputs["means3D"]).tolist() == [False, False, True, True]
    assert (rasterizer(**inputs)[1] > 0).tolist() == [False, False, True, True]


def test_an_infinite_scale_is_culled(device, make_world):
    world = make_world(10, device=device)
    inputs, rasterizer = make_inputs(world), GaussianRasterizer(make_settings(world["viewmats"]))
    inputs["means3D"][0], inputs["scales"][0, 1] = 0, math.inf
    image, radii, *gradients = differentiated(rasterizer, inputs)
    rest, _, *expected = differentiated(rasterizer, {name: x[1:] for name, x in inputs.items()})
    assert radii[0] == 0
    assert_near(image, rest)
    assert_all_near(gradients, [torch.cat([0 * x[:1], x]) for x in expected], 1e-4)


def test_no_gaussians(device, make_world):
    world = make_world(0, device=device)
    inputs, settings = make_inputs(world), make_settings(world["viewmats"])
    image, _, *gradients = differentiated(GaussianRasterizer(settings), inputs)
    assert torch.equal(image, settings.bg[:, None, None].expand(3, HEIGHT, WIDTH))
    assert [x.shape for x in gradients] == [x.shape for x in inputs.values()]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shs": None}, "shs, colors_precomp: expected exactly one"),
        ({"colors_precomp": torch.ones(80, 3)}, "shs, colors_precomp: expected exactly one"),
        ({"scales": None}, "rotations, scales, cov3D_precomp: expected either"),
        ({"cov3D_precomp": torch.ones(80, 6)}, "rotations, scales, cov3D_precomp: expected either"),
        ({"rotations": torch.ones(80, 3)}, "rotations: expected shape"),
        ({"shs": torch.ones(80, 4, 3)}, "shs: expected at least 16"),
        ({"bg": torch.ones(4)}, "bg: expected shape"),
        ({"projmatrix": torch.ones(3, 4)}, "projmatrix: expected shape"),
        ({"tanfovx": 0.0}, "tanfovx, tanfovy: expected positive"),
        ({"image_width": -1}, "image_width: expected"),
    ],
)
def test_errors_use_inrias_names(make_world, changes, message):
    world = make_world()
    in_settings = changes.keys() <= set(GaussianRasterizationSettings._fields)
    settings = make_settings(world["viewmats"], **(changes if in_settings else {}))
    with pytest.raises(ValueError, match=f"^{message}"):
        GaussianRasterizer(settings)(**{**make_inputs(world), **({} if in_settings else changes)})
