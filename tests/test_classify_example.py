"""The example that trains an adder network on IDX files."""

import re
import sys

import pytest

from kernelyard_testing import ROOT, inputs, shared_file
from kernelyard_testing.processes import run


def example(*arguments, **options):
    return run(sys.executable, "-m", "examples.classify", *arguments, cwd=ROOT, **options)


@pytest.fixture
def stripes(tmp_path):
    return inputs.stripes(tmp_path / "my data" / "raw")


def test_the_published_recipe_on_mnist(tmp_path):
    data = shared_file("data/addernet/mnist5k-train-images-idx3-ubyte.gz").parent
    said = example(data, "-o", tmp_path)
    assert float(re.search(r"test accuracy ([\d.]+)%", said)[1]) >= 97


def test_files_as_people_keep_them(stripes, tmp_path):
    assert "test accuracy 100.0%" in example(stripes.parent, "-o", tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"model.pt", "curves.png"}


def test_a_cut_off_file_gets_one_line(stripes, tmp_path):
    broken = stripes / "train-images-idx3-ubyte.GZ"
    broken.write_bytes(broken.read_bytes()[:-30])
    (line,) = example(stripes, "-o", tmp_path / "out", fails=True).splitlines()
    assert line.startswith(f"{broken}: ")
    assert not (tmp_path / "out").exists()
