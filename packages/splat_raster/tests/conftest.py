import pytest
import torch

from kernelyard.splat_raster import Cameras, reference
from kernelyard_testing import BACKENDS, captures, needs_gpu, use_backend


@pytest.fixture(params=[*BACKENDS, pytest.param("cuda-atomics", marks=needs_gpu)])
def backend(request, monkeypatch):
    """Poisoning memory takes deterministic mode, which the last of these hides from the plugin."""
    if request.param == "cuda-atomics":
        # The compiler lists torch's functions on its first use, and must not list the stand-in.
        torch.compile(torch.neg, backend="eager")(torch.ones(1))
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: False)
    yield from use_backend(request.param.removesuffix("-atomics"), monkeypatch)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def _make_scene(count=60, width=37, height=21, channels=3, spread=4.0, device="cpu"):
    """Random Gaussians in and around an image, some of them faint and some opaque, with lists."""
    means = (torch.rand(count, 2) * 1.4 - 0.2) * torch.tensor([width, height])
    factors = torch.randn(count, 2, 2) * spread * torch.rand(count, 1, 1)
    covariances = factors @ factors.mT + 0.3 * torch.eye(2)
    radii = (3.33 * covariances.diagonal(dim1=1, dim2=2).sqrt()).ceil().int()
    depths = torch.rand(count).mul(20).round()
    tiles = reference.bin_tiles(means, radii, depths, width, height)
    scene = {
        "means2d": means,
        "conics": covariances.inverse().flatten(1)[:, [0, 1, 3]],
        "colors": torch.rand(count, channels),
        "opacities": (torch.rand(count) * 1.3).square().clamp(max=1),
        "background": torch.rand(channels),
        "ranges": tiles.ranges,
        "indices": tiles.indices,
        "radii": radii,
        "depths": depths,
    }
    return {name: x.to(device) for name, x in scene.items()}


@pytest.fixture
def make_scene():
    return _make_scene


def _make_world(count=80, cameras=(), coefficients=16, model="pinhole", device="cpu"):
    """Gaussians in front of, beside and behind off-centre cameras that take 37x21 pictures."""
    eyes = torch.tensor([0.0, 0.0, -3.0]) + torch.randn(*cameras, 3) * 0.4
    viewmats = Cameras.look_at(eyes, [0, 0, 0], 1, 1, 1, down=[0.3, 1, 0]).viewmats
    focal = 8 if model == "ortho" else 22
    intrinsics = torch.tensor([[focal, 0, 15], [0, focal, 11], [0, 0, 1]])
    world = {
        "means": torch.randn(count, 3) * torch.tensor([1.5, 1.0, 1.6]),
        "quats": torch.randn(count, 4),
        "scales": (torch.randn(count, 3) * 0.6 - 1.6).exp(),
        "opacities": (torch.rand(count) * 1.2).square().clamp(max=1),
        "sh": torch.randn(count, coefficients, 3) * 0.5,
        "viewmats": viewmats,
        "Ks": intrinsics * (1 + 0.2 * torch.rand(*cameras, 3, 3)),
    }
    return {name: x.to(device) for name, x in world.items()}


@pytest.fixture
def make_world():
    return _make_world


@pytest.fixture
def still_life():
    return captures.still_life()


@pytest.fixture
def colmap_project(still_life, tmp_path):
    return captures.colmap_project(still_life, tmp_path / "my capture")
