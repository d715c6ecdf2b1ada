import importlib
import inspect
import sys

import pytest
import torch

from kernelyard.splat_raster import Cameras, Gaussians, compat, reference
from kernelyard_testing import for_reference

NAMES = ("gsplat", "diff_gaussian_rasterization", "fused_ssim", "simple_knn")


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    """Only what a test writes into `tmp_path` is installed, and nothing outlives the test."""

    def take():
        names = [name for name in sys.modules if name.partition(".")[0] in NAMES]
        return {name: sys.modules.pop(name) for name in names}

    before = take()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    yield
    take()
    sys.modules.update(before)


def test_without_the_originals():
    compat.install()
    compat.install()
    import gsplat
    from diff_gaussian_rasterization import GaussianRasterizer
    from gsplat.cuda._wrapper import spherical_harmonics
    from gsplat.rendering import rasterization

    assert GaussianRasterizer is compat.diff_gaussian_rasterization.GaussianRasterizer
    assert rasterization is gsplat.rasterization is compat.gsplat.rasterization
    assert spherical_harmonics is compat.gsplat.spherical_harmonics
    assert importlib.util.find_spec("gsplat")
    with pytest.raises(AttributeError, match=r"gsplat\.absent is not part of"):
        gsplat.absent()


def test_what_the_three_trainers_import():
    compat.install()
    for name, ours in {
        "diff_gaussian_rasterization.SparseGaussianAdam": compat.diff_gaussian_rasterization,
        "fused_ssim.fused_ssim": compat.fused_ssim,
        "simple_knn._C.distCUDA2": compat.simple_knn,
        "gsplat.export_splats": compat.gsplat,
        "gsplat.quat_scale_to_covar_preci": compat.gsplat,
        "gsplat.optimizers.SelectiveAdam": compat.gsplat,
        "gsplat.relocation.compute_relocation": compat.gsplat.relocation,
        "gsplat.strategy.DefaultStrategy": compat.gsplat,
        "gsplat.strategy.MCMCStrategy": compat.gsplat,
        "gsplat.strategy.ops.split": compat.gsplat.strategy.ops,
    }.items():
        module, _, member = name.rpartition(".")
        assert getattr(importlib.import_module(module), member) is getattr(ours, member)


def test_what_we_lack_imports_and_raises():
    compat.install()
    from gsplat import fully_fused_projection_with_ut, rasterization_2dgs
    from gsplat.compression import PngCompression

    for call, words in [
        (PngCompression, "PngCompression: .* PNG compression"),
        (rasterization_2dgs, "rasterization_2dgs: .* 2D Gaussian splatting"),
        (fully_fused_projection_with_ut, "fully_fused_projection_with_ut: .* unscented"),
    ]:
        with pytest.raises(NotImplementedError, match=f"^{words}"):
            call(1, verbose=True)


def test_a_job_runs_on_one_device_or_is_refused(monkeypatch):
    compat.install()
    from gsplat.distributed import cli

    calls = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert cli(lambda *arguments: calls.append(arguments), "config", verbose=True)
    assert calls == [(0, 0, 1, "config")]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(NotImplementedError, match="CUDA_VISIBLE_DEVICES=0"):
        cli(print, "config")


def test_an_installed_fused_ssim_keeps_the_rest(tmp_path):
    (tmp_path / "fused_ssim.py").write_text("fused_ssim = fused_ssim3d = 'theirs'")
    compat.install()
    from fused_ssim import fused_ssim, fused_ssim3d

    assert (fused_ssim, fused_ssim3d) == (compat.fused_ssim.fused_ssim, "theirs")


def write_gsplat(folder, version):
    for package in ("cuda", "strategy"):
        (folder / "gsplat" / package).mkdir(parents=True)
    files = {
        "__init__": f"from . import strategy; from .rendering import *; __version__ = {version!r}",
        "rendering": "from .cuda._wrapper import *; rasterization = rasterization_2dgs = 'theirs'",
        "strategy/__init__": "from .default import DefaultStrategy; compute_relocation = 'theirs'",
        "strategy/default": "class DefaultStrategy: _update_state = _grow_gs = 'theirs'",
        "cuda/_wrapper": "isect_tiles = 'theirs'",
    }
    for name, text in files.items():
        (folder / "gsplat" / f"{name}.py").write_text(text)


def test_an_installed_gsplat_keeps_the_rest(tmp_path):
    write_gsplat(tmp_path, "1.5.3")
    compat.install()
    from gsplat import rasterization, rendering
    from gsplat.cuda._wrapper import isect_tiles
    from gsplat.strategy import DefaultStrategy, compute_relocation

    assert rasterization is rendering.rasterization is compat.gsplat.rasterization
    assert isect_tiles is rendering.isect_tiles is compat.gsplat.isect_tiles
    assert compute_relocation is compat.gsplat.relocation.compute_relocation
    assert DefaultStrategy._update_state is compat.gsplat.DefaultStrategy._update_state
    assert DefaultStrategy._grow_gs == rendering.rasterization_2dgs == "theirs"


def test_an_unknown_version_is_refused_unless_it_is_hidden(tmp_path):
    write_gsplat(tmp_path, "1.3.0")
    with pytest.raises(ImportError, match=r"^gsplat 1\.3\.0 is installed"):
        compat.install()
    with pytest.raises(ValueError, match=r"^gsplat_version: expected one of .* got '1\.3'"):
        compat.install(gsplat_version="1.3")
    compat.install(gsplat_version="1.4")
    compat.install()
    import gsplat

    assert gsplat.__version__ == "1.4.0"
    assert gsplat.__spec__.origin is None


def test_a_gsplat_that_cannot_be_imported_still_sets_the_version(tmp_path):
    write_gsplat(tmp_path, "1.4.0")
    (tmp_path / "gsplat" / "rendering.py").write_text("import a_missing_library")
    (tmp_path / "gsplat-1.4.0.dist-info").mkdir()
    (tmp_path / "gsplat-1.4.0.dist-info" / "METADATA").write_text("Version: 1.4.0+pt24cu121")
    compat.install()
    assert importlib.import_module("gsplat").__version__ == "1.4.0"


@pytest.mark.parametrize("packed", [False, True])
def test_beside_gsplat_1_4_a_gaussian_has_one_radius(tmp_path, make_world, device, packed):
    write_gsplat(tmp_path, "1.4.0")
    compat.install()
    import gsplat

    means, quats, scales, opacities, sh, viewmats, intrinsics = make_world(
        cameras=[1], device=device
    ).values()
    cameras = viewmats, intrinsics, 37, 21
    splats = reference.project(
        Gaussians(*map(for_reference, (means, quats, scales, opacities))),
        Cameras(for_reference(viewmats[0]), for_reference(intrinsics[0]), 37, 21),
    )
    seen = splats.radii[:, 0] > 0
    covariances = splats.conics[seen][:, [0, 1, 1, 2]].view(-1, 2, 2).inverse()
    smaller, larger = torch.linalg.eigvalsh(covariances).unbind(1)
    expected = (3 * larger.maximum((smaller + larger) / 2 + 0.1).sqrt()).ceil().int()

    _, _, meta = gsplat.rasterization(
        means, quats, scales, opacities, sh[:, 0], *cameras, packed=packed
    )
    *ids, radii, means2d, depths, _, _ = gsplat.fully_fused_projection(
        means, None, quats, scales, *cameras, packed=packed, opacities=opacities
    )
    assert len(ids) == (2 if packed else 0)
    assert torch.equal(radii, meta["radii"])
    assert radii.shape == ((len(expected),) if packed else (1, len(means)))
    assert torch.equal(radii[radii > 0].cpu(), expected)

    camera_ids = ids[0] if packed else None
    counts, keys, _ = gsplat.isect_tiles(
        means2d, radii, depths, 16, 3, 2, True, packed, n_cameras=1, camera_ids=camera_ids
    )
    boxes = expected[:, None].expand(-1, 2)
    lists = reference.bin_tiles(splats.means2d[seen], boxes, splats.depths[seen], 37, 21)
    assert torch.equal(counts[radii > 0].cpu().long(), lists.indices.bincount(minlength=len(boxes)))
    offsets = gsplat.isect_offset_encode(keys, n_cameras=1, tile_width=3, tile_height=2)
    assert torch.equal(offsets[0].cpu(), lists.ranges[..., 0])


def test_before_1_5_3_covariances_follow_the_camera_model(make_world):
    compat.install(gsplat_version="1.5.2")
    import gsplat

    means, _, _, opacities, sh, *cameras = make_world(cameras=[1]).values()
    scene = means, None, None, opacities, sh[:, 0], *cameras, 37, 21
    covars = 0.1 * torch.eye(3).expand(len(means), 3, 3)
    parameters = inspect.signature(compat.gsplat.rasterization).parameters
    defaults = [parameter.default for parameter in parameters.values()]
    up_to_model = defaults[len(scene) : list(parameters).index("camera_model") + 1]
    rest = [False, False, None, None, None, gsplat.RollingShutterType.GLOBAL, None]
    image, _, _ = gsplat.rasterization(*scene, *up_to_model, covars, *rest)
    assert torch.equal(image, compat.gsplat.rasterization(*scene, covars=covars)[0])
