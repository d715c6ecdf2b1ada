"""The demos and the benchmark."""

import re
import sys

import pytest

from kernelyard_testing import ROOT
from kernelyard_testing.processes import PLUGINS, run

# What each demo prints as "before -> after", and the least that it must reach.
RESULTS = {
    "addernet": ("test accuracy", 90),
    "fastblend": ("PSNR of the video", 28),
    "pipeline": ("PSNR of the picture", 23),
    "pointops_rpe": ("PSNR of held-out colours", 22),
    "splat_raster": ("PSNR of the fitted view", 26),
}


@pytest.mark.parametrize("plugin", ["pipeline", *PLUGINS])
def test_demo_does_its_job(plugin, tmp_path):
    pytest.importorskip("mlxtend" if plugin == "addernet" else "skimage")
    said = run(sys.executable, "-m", "examples", plugin, "--output", tmp_path / "new", cwd=ROOT)
    label, least = RESULTS[plugin]
    before, after = map(float, re.search(rf"{label}: ([\d.]+) -> ([\d.]+)", said).groups())
    assert before < least <= after
    assert [file.name for file in (tmp_path / "new").iterdir()] == [f"{plugin}.png"]


def test_benchmark_runs_and_says_what_it_lacks(tmp_path):
    command = (
        "-m",
        "benchmarks",
        "--cpu",
        "--only",
        "tiny|S3$|Guitar|S100k",
        "pointops_rpe",
        "splat_raster",
    )
    said = run(sys.executable, *command, cwd=ROOT, KERNELYARD_SHARED=tmp_path)
    assert re.search(r"\| tiny \| dot forward \+ backward \| [\d.]+ \| [\d.]+ \| [\d.]+x \|", said)
    assert "Skipped S3: needs data/pointops_rpe/bench_stages.npz" in said
    assert "No peer: gsplat needs a GPU." in said
