import pytest
import torch

from kernelyard.splat_raster import reference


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
