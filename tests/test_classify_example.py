"""The example that trains an adder network on IDX files."""

import sys

import pytest
import torch
from examples.classify import data

from kernelyard_testing import ROOT, inputs, shared_file
from kernelyard_testing.processes import run


def example(*arguments, **options):
    return run(sys.executable, "-m", "examples.classify", *arguments, cwd=ROOT, **options)


@pytest.fixture
def stripes(tmp_path):
    return inputs.stripes(tmp_path / "my data" / "raw")


def test_mnists_own_files_give_the_digits_that_the_manuals_command_learns():
    """test_manual.py runs that command, and checks its accuracy."""
    pytest.importorskip("mlxtend")
    folder = shared_file("data/addernet/mnist5k-train-images-idx3-ubyte.gz").parent
    cpu = torch.device("cpu")
    for pair in zip(data.load(folder, cpu), data.load(None, cpu), strict=True):
        from_files, from_mlxtend = (
            torch.cat([images.flatten(1), labels[:, None]], 1).unique(dim=0)
            for images, labels in pair
        )
        torch.testing.assert_close(from_files, from_mlxtend)


def test_files_as_people_keep_them(stripes, tmp_path):
    assert "test accuracy 100.0%" in example(stripes.parent, "-o", tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"model.pt", "curves.png"}


def test_a_cut_off_file_gets_one_line(stripes, tmp_path):
    broken = stripes / "train-images-idx3-ubyte.GZ"
    broken.write_bytes(broken.read_bytes()[:-30])
    (line,) = example(stripes, "-o", tmp_path / "out", fails=True).splitlines()
    assert line.startswith(f"{broken}: ")
    assert not (tmp_path / "out").exists()
