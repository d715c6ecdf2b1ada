import importlib
import sys

import pytest

from kernelyard.splat_raster import compat

NAMES = ("gsplat", "diff_gaussian_rasterization")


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
    with pytest.raises(AttributeError, match=r"gsplat\.rasterization_2dgs is not part of"):
        gsplat.rasterization_2dgs()
    with pytest.raises(ImportError, match="SparseGaussianAdam"):  # trainers probe for it
        from diff_gaussian_rasterization import SparseGaussianAdam  # noqa: F401


def test_an_installed_gsplat_keeps_the_rest(tmp_path):
    (tmp_path / "gsplat" / "cuda").mkdir(parents=True)
    files = {
        "__init__": "from .rendering import rasterization",
        "rendering": "rasterization = rasterization_2dgs = 'theirs'",
        "strategy": "DefaultStrategy = 'theirs'",
        "cuda/_wrapper": "isect_tiles = 'theirs'",
    }
    for name, text in files.items():
        (tmp_path / "gsplat" / f"{name}.py").write_text(text)
    compat.install()
    from gsplat import rasterization, rendering
    from gsplat.cuda._wrapper import isect_tiles
    from gsplat.strategy import DefaultStrategy

    assert rasterization is rendering.rasterization is compat.gsplat.rasterization
    assert isect_tiles is compat.gsplat.isect_tiles
    assert DefaultStrategy == rendering.rasterization_2dgs == "theirs"
