import sys

import pytest
import torch

from kernelyard.splat_raster import Gaussians, load, save
from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster._records.record import Record
from kernelyard.splat_raster._records.store import find_record, save_with_record


def command(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture
def row(tmp_path, monkeypatch):
    """Gaussian n is at x = 1000 + n, has an opacity of n / 10, and a largest scale of n + 1."""
    numbers = torch.arange(10.0)
    means = torch.nn.functional.pad(numbers[:, None], (0, 2))
    scales = torch.nn.functional.pad(numbers[:, None] + 1, (2, 0), value=0.5)
    scene = Gaussians(means, torch.randn(10, 4), scales, numbers / 10, sh=torch.randn(10, 9, 3))
    monkeypatch.chdir(tmp_path)
    save("a.ply", scene := scene.marked(origin=(1000, 0, 0)))
    return scene


@pytest.mark.parametrize(
    ("options", "kept", "harmonics"),
    [
        ("--crop 1001.5 -1 -1 1004 1 1", [2, 3, 4], 9),
        ("--min-opacity 0.75", [8, 9], 9),
        ("--max-scale 2.5", [0, 1], 9),
        ("--max-scale 5.5 --min-opacity 0.25 --sh-degree 1", [3, 4], 4),
        ("--sh-degree 0", list(range(10)), 1),
    ],
)
def test_parts_are_left_out(row, options, kept, harmonics, capsys):
    assert command("convert", "a.ply", "b.ply", *options.split()) == 0
    found = load("b.ply")
    assert (found.means[:, 0].tolist(), found.origin) == (kept, row.origin)
    assert torch.equal(found.sh, row.sh[kept, :harmonics])
    assert len(kept) == 10 or f"kept {len(kept)} of 10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert a.ply b.ply --crop 0 0 0 1 1 1", "would be left: --crop keeps 0"),
        ("convert a.ply b.ply --crop 0 1 0 1 0 1", "--crop: expected the least"),
        ("convert a.ply b.ply --min-opacity 128", "--min-opacity: expected"),
        ("convert a.ply b.ply --max-scale nan", "--max-scale: expected"),
        ("convert a.ply b.ply --sh-degree -1", "--sh-degree: expected"),
        ("convert a.ply b.ply --up z", "--up: it frames an .html page"),
        ("train . -o meta.json", "only `convert` writes an unzipped SOG"),
    ],
)
def test_mistakes(row, tmp_path, arguments, message, capsys):
    assert command(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["a.ply"]


@pytest.mark.parametrize("arguments", ["convert a.ply a.html", "view a.ply --port 0"])
def test_the_extra_for_browsers_is_named(row, arguments, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    assert command(*arguments.split()) == 1
    assert "its extra [view]" in capsys.readouterr().err


def test_a_scenes_other_files_are_inputs_too(row, tmp_path, capsys):
    assert command("convert", "a.ply", "sog/meta.json") == 0
    assert command("render", "sog/meta.json", "-o", "sog/quats.webp") == 1
    # This one names the pictures of the scene that would be written.
    text = (tmp_path / "sog/meta.json").read_text()
    for picture in (tmp_path / "sog").glob("*.webp"):
        text = text.replace(picture.name, f"sog/{picture.name}")
    (tmp_path / "meta.json").write_text(text)
    assert command("convert", "meta.json", "sog/meta.json") == 1
    assert capsys.readouterr().err.count("input too") == 2


@pytest.mark.parametrize("name", ["b.spz", "b/meta.json"])
def test_the_record_goes_with_the_scene(row, tmp_path, name):
    save_with_record(tmp_path / "a.ply", lambda path: save(path, row), Record(2, (0, 1, 0), []))
    assert command("convert", "a.ply", name, "--spz-version", 4) == 0
    assert find_record(tmp_path / name).record.background == (0, 1, 0)
    assert len(load(name).means) == 10
    assert name != "b.spz" or (tmp_path / name).read_bytes()[:5] == b"NGSP\4"
