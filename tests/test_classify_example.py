"""The example that trains an adder network on IDX files."""

import gzip
import re
import sys

import pytest

from kernelyard_testing import ROOT, shared_file
from kernelyard_testing.processes import run


def example(*arguments, **options):
    return run(sys.executable, "-m", "examples.classify", *arguments, cwd=ROOT, **options)


def idx(shape, values):
    return bytes([0, 0, 8, len(shape)]) + b"".join(n.to_bytes(4, "big") for n in shape) + values


@pytest.fixture
def stripes(tmp_path):
    """Tall pictures that are bright on the left or on the right, under MNIST's two namings."""
    images = bytes(
        200 * (x // 10 == n % 2) for n in range(100) for _ in range(40) for x in range(20)
    )
    (folder := tmp_path / "my data" / "raw").mkdir(parents=True)
    for kind, data in [
        ("images-idx3", idx([100, 40, 20], images)),
        ("labels-idx1", idx([100], bytes([0, 1] * 50))),
    ]:
        (folder / f"train-{kind}-ubyte.GZ").write_bytes(gzip.compress(data))
        (folder / f"t10k-{kind.replace('-', '.')}-ubyte").write_bytes(data)
    return folder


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
