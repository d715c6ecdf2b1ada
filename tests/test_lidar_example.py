"""The example that trains on LAS files, on a small synthetic survey."""

import re
import subprocess
import sys

import numpy as np
import pytest

from kernelyard_testing import ROOT
from kernelyard_testing.inputs import survey

laspy = pytest.importorskip("laspy")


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


def test_an_unclassified_tile_is_labelled_and_drawn_but_not_scored(tmp_path):
    known, test = survey(tmp_path / "known.las", 0), survey(tmp_path / "test.las", 1)
    raw = laspy.read(test)
    raw.classification[:] = 0
    raw.write(test)
    result = example(known, "--test", test, "-o", tmp_path / "out.las", "--steps", 1, "--voxel", 1)
    assert "not scored" in result.stdout
    assert "IoU" not in result.stdout
    assert set(laspy.read(tmp_path / "out.las").classification) <= {2, 6}
    assert (tmp_path / "out.png").exists()


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_cut_off_file_gets_one_line(tmp_path, suffix):
    known, test = survey(tmp_path / "known.las", 0), survey(tmp_path / f"test{suffix}", 1)
    test.write_bytes(test.read_bytes()[:-2800])
    result = example(known, "--test", test, "-o", tmp_path / "out.las")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"{test}: ")
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out.las").exists()
