"""gsplat's geometry, its lists of contributions, and its exporter."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from kernelyard.splat_raster import Gaussians, TileLists, load, reference, save
from kernelyard.splat_raster.compat import gsplat
from kernelyard.splat_raster.compat.gsplat._programs import _eval_sh_bases_fast
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients


def test_covariances_and_their_inverses(device):
    quats, scales = torch.randn(2, 3, 4, device=device), torch.rand(2, 3, 3, device=device) + 0.3
    turns = Rotation.from_quat(for_reference(quats).view(6, 4)[:, [1, 2, 3, 0]].numpy()).as_matrix()
    axes = torch.from_numpy(turns).view(2, 3, 3, 3) * for_reference(scales)[..., None, :]
    expected = axes @ axes.mT
    assert_all_near(gsplat.quat_scale_to_covar_preci(quats, scales), [expected, expected.inverse()])
    triangles, none = gsplat.quat_scale_to_covar_preci(quats, scales, True, False, triu=True)
    assert_near(triangles, expected.flatten(2)[..., [0, 1, 2, 4, 5, 8]])
    assert none is None
    assert gsplat.quat_scale_to_covar_preci(quats[:0], scales[:0])[0].shape == (0, 3, 3, 3)


def pinhole(point):
    return point[:2] / point[2]


def fisheye(point):
    return point[:2] / point[:2].norm() * torch.atan2(point[:2].norm(), point[2])


@pytest.mark.parametrize(
    ("model", "lens"), [("pinhole", pinhole), ("fisheye", fisheye), ("ortho", lambda x: x[:2])]
)
def test_projection_is_the_first_order_image(model, lens, make_world, device):
    world = make_world(count=4, cameras=[2], device=device)
    factors = torch.randn(4, 3, 3, device=device)
    tensors = [0.2 * world["means"], factors @ factors.mT, world["viewmats"], world["Ks"]]

    def ours(means, covars, viewmats, intrinsics):
        local = gsplat.world_to_cam(means, covars, viewmats)
        return gsplat.proj(*local, intrinsics, 37, 21, model)

    def by_autograd(means, covars, viewmats, intrinsics):
        def pixel(mean, pose, camera):
            return lens(pose[:3, :3] @ mean + pose[:3, 3]) * camera.diagonal()[:2] + camera[:2, 2]

        centres, jacobians = (
            torch.vmap(torch.vmap(f, (0, None, None)), (None, 0, 0))(means, viewmats, intrinsics)
            for f in (pixel, torch.func.jacrev(pixel))
        )
        return centres, jacobians @ covars @ jacobians.mT

    expected = with_gradients(by_autograd, map(for_reference, tensors))
    assert_all_near(with_gradients(ours, tensors), expected, 1e-4)


def test_the_fisheye_keeps_gsplats_guard_behind_the_camera(device):
    means, identity = torch.tensor([[[0, 3e-4, -1]]], device=device), torch.eye(3, device=device)
    _, covariance = gsplat.proj(means, identity[None, None], identity[None], 9, 9, "fisheye")
    # The exact scale along x is the tangential one. The guard mixes the radial one in.
    share, radial, tangential = 1e-7 / (9e-8 + 1e-7), -1, (torch.pi - 3e-4) / (3e-4 + 1e-7)
    scale = share * radial + (1 - share) * tangential
    assert covariance[0, 0, 0, 0].item() == pytest.approx(scale**2, rel=1e-5)


@pytest.mark.parametrize("count", [1, 7, 16])
def test_the_harmonics_themselves(count, device):
    directions = torch.nn.functional.normalize(torch.randn(2, 5, 3, device=device), dim=2)
    expected = reference.spherical_harmonics(for_reference(directions), torch.eye(16).double())
    assert_near(_eval_sh_bases_fast(count, directions), expected[..., :count])


def test_contributions_are_those_that_blending_uses(make_scene, device):
    scene = make_scene(count=300, spread=8.0, device=device)
    splats = [scene[name] for name in ("means2d", "conics", "opacities")]
    means2d, conics, opacities = map(for_reference, splats)
    tiles = TileLists(scene["ranges"].cpu(), scene["indices"].cpu())
    one_hot = torch.eye(300, dtype=torch.float64)
    weights = reference.rasterize(means2d, conics, one_hot, opacities, tiles, 37, 21).colors
    order = scene["depths"].cpu().argsort(stable=True)
    pixels, ranks = weights.view(-1, 300)[:, order].nonzero().unbind(1)

    def contributions(start, end, transmittance, tile=16):
        """Of two equal images."""
        means2d, conics, opacities, radii, depths = (
            torch.stack([x, x]) for x in (*splats, scene["radii"], scene["depths"])
        )
        grid = -(-37 // tile), -(-21 // tile)
        _, keys, ids = gsplat.isect_tiles(means2d, radii, depths, tile, *grid)
        lists = tile, gsplat.isect_offset_encode(keys, 2, *grid), ids
        left = torch.full((2, 21, 37), transmittance, device=device)
        found = gsplat.rasterize_to_indices_in_range(
            start, end, left, means2d, conics, opacities, 37, 21, *lists
        )
        return torch.stack(found, 1).tolist()

    pairs = list(zip(order[ranks].tolist(), pixels.tolist(), strict=True))
    whole = contributions(0, 1e10, 1.0)
    assert whole == [[*pair, image] for image in (0, 1) for pair in pairs]
    near, far = (set(map(tuple, contributions(*part, 1.0, tile=4))) for part in [(0, 1), (1, 99)])
    assert near < set(map(tuple, whole)) <= near | far
    assert not near & far
    assert not contributions(0, 1, 1e-4)


@pytest.mark.parametrize(
    ("format", "name"),
    [("ply", "a.ply"), ("splat", "a.splat"), ("ply_compressed", "a.compressed.ply")],
)
def test_export(format, name, make_world, device, tmp_path):
    means, quats, scales, opacities, sh, *_ = make_world(device=device).values()
    opacities[0] = torch.nan
    arguments = means.requires_grad_(), scales, quats, opacities, sh[:, :1], sh[:, 1:], format
    with pytest.warns(UserWarning, match="^1 Gaussians are not finite"):
        data = gsplat.export_splats(*arguments, save_to=tmp_path / name)
    assert data == (tmp_path / name).read_bytes()
    finite = Gaussians(
        means[1:], quats[1:], scales[1:], opacities[1:], log_scales=True, logit_opacity=True,
        sh=sh[1:, :1] if format == "splat" else sh[1:],
    )  # fmt: skip
    save(tmp_path / name, finite)
    assert data == (tmp_path / name).read_bytes()
    assert len(load(tmp_path / name).means) == 79
    with pytest.raises(ValueError, match=r"^shN: expected whole degrees"):
        gsplat.export_splats(*arguments[:5], sh[:, 2:])
