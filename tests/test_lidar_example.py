"""The example that trains on LAS files, on a small synthetic survey."""

import re
import subprocess
import sys

import numpy as np
import pytest

from kernelyard_testing import ROOT

laspy = pytest.importorskip("laspy")


def survey(path, seed):
    """Ground with roofs above it, far from the origin, in one of the older point formats."""
    random = np.random.default_rng(seed)
    x, y = random.uniform(0, 12, (2, 1500))
    roof = (x > 4) & (x < 9)
    las = laspy.create(point_format=1)
    las.header.scales, las.header.offsets = [0.01] * 3, [770_000, 6_277_000, 0]
    las.x, las.y, las.z = x + 770_500, y + 6_277_500, 20 + roof * (9 - abs(x - 6.5))
    las.classification, las.intensity = np.where(roof, 6, 2), 300 + 200 * roof
    las.write(path)
    return path


def example(*arguments):
    command = [sys.executable, "-m", "examples.lidar", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_labels_a_held_out_tile(tmp_path):
    known, test = survey(tmp_path / "a b.LAZ", 0), survey(tmp_path / "test.las", 1)
    result = example(known, test, "--test", test, "-o", tmp_path / "out.laz", "--steps", 30)
    assert float(re.search(r"mIoU ([\d.]+)", result.stdout)[1]) > 0.85
    before, after = laspy.read(test), laspy.read(tmp_path / "out.laz")
    assert np.array_equal(after.xyz, before.xyz)
    assert np.mean(np.equal(after.classification, before.classification)) > 0.9
    assert {f.name for f in tmp_path.iterdir()} == {known.name, test.name, "out.laz", "out.png"}


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_cut_off_file_gets_one_line(tmp_path, suffix):
    known, test = survey(tmp_path / "known.las", 0), survey(tmp_path / f"test{suffix}", 1)
    test.write_bytes(test.read_bytes()[:-2800])
    result = example(known, "--test", test, "-o", tmp_path / "out.las")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"{test}: ")
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out.las").exists()
