import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Gaussians, load, save
from kernelyard.splat_raster.__main__ import main

pytest.importorskip("pycolmap")
av = pytest.importorskip("av")


def command(*arguments):
    return main(list(map(str, arguments)))


def coverage(path):
    """The share of the picture that is drawn on, and that of its border."""
    drawn = np.array(Image.open(path)).max(2) > 20
    return drawn.mean(), np.concatenate([drawn[0], drawn[-1], drawn[:, 0], drawn[:, -1]]).mean()


@pytest.fixture
def ball(tmp_path):
    """Far from the origin, with a few floaters."""
    means = torch.nn.functional.normalize(torch.randn(3000, 3)) * 30 + 500
    means[:20] *= 50
    sizes, colors = torch.ones(3000, 3), torch.rand(3000, 3)
    save(
        path := tmp_path / "ball.ply", Gaussians(means, torch.randn(3000, 4), sizes, colors=colors)
    )
    return path


def test_from_a_capture_to_pictures(colmap_project, tmp_path, capsys, device):
    out, where = tmp_path / "new", ("--device", device)
    assert command("train", colmap_project, "-o", out / "a.ply", "--steps", 400, *where) == 0
    written = {file.name for file in out.iterdir()}
    assert written == {"a.ply", "a.ply.record.json", "a.orbit.json", "a.views.jpg"}
    scores = re.search("2 held-out views: PSNR ([0-9.]+) dB.*", capsys.readouterr().out)
    assert float(scores[1]) > 22
    assert Image.open(out / "a.views.jpg").size == (128, 96)

    assert command("eval", out / "a.ply", colmap_project, *where) == 0
    assert capsys.readouterr().out.strip() == scores[0]

    assert command("render", out / "a.ply", "--capture", colmap_project, "-o", out / "views") == 0
    files = out / "views/render_04.png", colmap_project / "images/04.png"
    drawn, photograph = (np.array(Image.open(file), float) for file in files)
    assert abs(drawn - photograph).mean() < 8

    # The orbit starts in the middle of the arc that the photographs were taken from.
    assert command("convert", out / "a.ply", out / "a.compressed.ply") == 0
    assert command("render", out / "a.compressed.ply", "-o", out / "a.png", "--size", "64x48") == 0
    assert abs(np.array(Image.open(out / "a.png"), float) - photograph).mean() < 25


@pytest.mark.parametrize("options", [(), ("--up", "z", "--turn", 70), ("--size", "201x400")])
def test_a_picture_is_framed(ball, options):
    assert command("render", ball, "-o", ball.with_suffix(".PNG"), *options) == 0
    drawn, border = coverage(ball.with_suffix(".PNG"))
    assert drawn > 0.2
    assert border < 0.2


def test_a_tilted_ground_is_seen_level_and_from_above(tmp_path):
    normal = torch.nn.functional.normalize(torch.tensor([0.5, -1, -0.6]), dim=0)
    ground = torch.randn(4000, 3)
    ground -= (ground @ normal)[:, None] * normal
    means = torch.cat([ground, torch.linspace(0, 1, 300)[:, None] * normal])  # and a red pole
    colors = torch.tensor([[0.0, 1, 0]] * 4000 + [[1.0, 0, 0]] * 300)
    scene = Gaussians(means, torch.randn(4300, 4), torch.full((4300, 3), 0.03), colors=colors)
    save(tmp_path / "a.ply", scene)
    assert command("render", tmp_path / "a.ply", "-o", tmp_path / "a.png", "--size", "99x99") == 0
    rows, columns = (np.array(Image.open(tmp_path / "a.png"))[..., 0] > 200).nonzero()
    assert np.ptp(rows) > 20
    assert np.ptp(columns) < 8
    assert rows.mean() < 45


@pytest.mark.parametrize("size", [(64, 48), (33, 21)])
def test_an_orbit(ball, tmp_path, size):
    options = "--frames", 5, "--size", f"{size[0]}x{size[1]}", "--background", "0.8,0.2,0.1"
    for name in ("orbit.mp4", "frames"):
        assert command("render", ball, "-o", tmp_path / name, *options) == 0
    with av.open(tmp_path / "orbit.mp4") as video:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    pictures = np.stack([Image.open(file) for file in sorted((tmp_path / "frames").iterdir())])
    assert frames.shape == pictures.shape == (5, size[1], size[0], 3)
    assert abs(frames.mean((0, 1, 2)) - pictures.mean((0, 1, 2))).max() < 3
    assert (pictures[0] != pictures[1]).any()


@pytest.mark.unsanitized
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes_to_the_bit(colmap_project, tmp_path, how, capsys):
    options = [
        "train",
        colmap_project,
        "--steps",
        500,
        "--max-gaussians",
        400,
        "--device",
        "cpu",
        "-o",
    ]
    assert command(*options, tmp_path / "whole.ply") == 0
    options.append(tmp_path / "parts.ply")
    start = [sys.executable, "-m", "kernelyard.splat_raster", *map(str, options)]
    with subprocess.Popen([*start, "--checkpoint-seconds", "0"], stderr=subprocess.PIPE) as run:
        while not (tmp_path / "parts.checkpoint").exists() and run.poll() is None:
            time.sleep(0.01)
        run.send_signal(how)
        assert how == signal.SIGKILL or b"the same command resumes" in run.stderr.read()
    assert not (tmp_path / "parts.ply").exists()
    assert command(*options) == 0
    assert "resuming after step" in capsys.readouterr().err
    assert (tmp_path / "parts.ply").read_bytes() == (tmp_path / "whole.ply").read_bytes()
    assert not (tmp_path / "parts.checkpoint").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert missing.ply out.spz", "missing.ply: No such file"),
        ("convert ball.ply ball.ply", "it is the input too"),
        ("convert ball.ply out.obj", "out.obj: expected a name that ends in"),
        ("convert cut.ply out.spz", "cut.ply: cut off after"),
        ("render ball.ply -o out.gif", "out.gif: expected a name that ends in"),
        ("render ball.ply -o out.png --background 9,9,9", "background: expected three numbers"),
        ("render ball.ply -o out.mp4 --frames 0", "--frames: expected an integer"),
        ("render ball.ply -o out.png --device tpu", "device: expected cpu or cuda"),
        ("train nowhere -o out.ply", "nowhere: there is no such file or folder"),
        ("train . -o out.txt", "out.txt: expected a name that ends in"),
        ("train . -o ball.ply/out.ply", "ball.ply: "),
        ("eval ball.ply .", "it holds no COLMAP model"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(ball, arguments, message, capsys, monkeypatch):
    monkeypatch.chdir(ball.parent)
    ball.with_name("cut.ply").write_bytes(ball.read_bytes()[:-9])
    assert command(*arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {file.name for file in ball.parent.iterdir()} == {"ball.ply", "cut.ply"}
    assert len(load(ball).means) == 3000


@pytest.mark.filterwarnings("ignore:.*missing")
@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        ("train cap/a.orbit.json -o cap/a.ply", "cap/a.orbit.json"),
        ("train cap/a.orbit.json -o cap/points.ply", "cap/points.ply"),
        ("train cap/a.orbit.json -o cap/images/b.spz", "cap/images/b.views.jpg"),
        ("eval ball.ply cap -o cap/images/03.png", "cap/images/03.png"),
        ("eval ball.ply cap/images -o cap/sparse/../images/03.png", "cap/images/03.png"),
        ("render ball.ply --capture cap -o cap/images/03.png", "cap/images/03.png"),
        ("render ball.ply --capture cap --up z -o cap/images/03.png", "cap/images/03.png"),
        ("render ball.png -o ./ball.png", "ball.png"),
    ],
)
def test_an_output_that_is_an_input_is_refused(
    ball, colmap_project, arguments, source, capsys, monkeypatch
):
    def contents():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    monkeypatch.chdir(ball.parent)
    colmap_project.rename("cap")
    Path("ball.png").write_bytes(ball.read_bytes())
    Path("cap/points.ply").write_bytes(ball.read_bytes())
    names = ["images/00.png", "images/b.views.jpg"]  # the second is listed, though it is missing
    frames = [{"file_path": name, "transform_matrix": torch.eye(4).tolist()} for name in names]
    document = {"fl_x": 60, "ply_file_path": "points.ply", "frames": frames}
    Path("cap/a.orbit.json").write_text(json.dumps(document))
    before = contents()
    assert command(*arguments.split(), *["--steps", 1] * arguments.startswith("train")) == 1
    assert re.search(f"input too, as .*{source};", capsys.readouterr().err)
    assert contents() == before


def test_a_shorter_orbit_leaves_no_tail(ball, tmp_path, capsys):
    for frames in (4, 2):
        assert command("render", ball, "-o", tmp_path, "--frames", frames, "--size", "16x16") == 0
        assert "not this run's: ball.ply\n" in capsys.readouterr().err
    assert sorted(file.stem for file in tmp_path.iterdir()) == ["00000", "00001", "ball"]
