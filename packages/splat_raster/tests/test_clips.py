"""A video as a capture. Its poses are "found" by writing a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from kernelyard.splat_raster import load_capture
from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster._captures import photographs
from kernelyard.splat_raster._captures.reconstruction.messages import Verdict

av = pytest.importorskip("av")
pytest.importorskip("pycolmap")

from kernelyard.splat_raster._captures import clips  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*finding the poses")


def scenery(number):
    cells = np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(cells).resize((256, 192), Image.Resampling.NEAREST)


def write_clip(path, frames, *, degrees=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=256, height=192, bit_rate=10**8)
        stream.set_display_rotation(degrees)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode(None))
    return path


@pytest.fixture
def searches(monkeypatch):
    calls = []

    def reconstruct(files, model, show):
        calls.append(files)
        model.mkdir()
        width, height = Image.open(files[0]).size
        (model / "cameras.txt").write_text(f"1 SIMPLE_PINHOLE {width} {height} 99 99 99")
        lines = [f"{n} 1 0 0 0 {n / 9} 0 3 1 {file.name}\n" for n, file in enumerate(files)]
        (model / "images.txt").write_text("".join(lines))
        (model / "points3D.txt").write_text("".join(f"{n} {n / 9} 0 0 9 9 9\n" for n in range(9)))
        return Verdict(posed=len(files), agreement=1)

    monkeypatch.setattr(photographs, "_reconstruct", reconstruct)
    return calls


def test_each_views_sharpest_frame_is_kept_upright(tmp_path, searches):
    frames = [
        scenery(view).filter(ImageFilter.BoxBlur(0 if step == view else 1.5))
        for view in range(3)
        for step in range(3)
    ]
    views = load_capture(write_clip(tmp_path / "my clip.MOV", frames, degrees=-90), holdout=0).train
    assert [view.name for view in views] == [f"my clip_00000{n}.jpg" for n in (0, 4, 8)]
    upright = torch.from_numpy(np.rot90(scenery(1), -1).copy())
    assert (views[1].image.float() - upright).abs().mean() < 6
    assert not searches[0][0].parent.exists()


def test_a_long_video_gives_no_more_than_the_most(tmp_path, searches, monkeypatch):
    monkeypatch.setattr(clips, "_MOST_FRAMES", 4)
    capture = load_capture(write_clip(tmp_path / "a.mkv", map(scenery, range(10))), holdout=0)
    assert len(capture.train) == 4


def test_the_commands_take_a_video(tmp_path, searches, monkeypatch, capsys):
    def psnr(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["psnr"]

    monkeypatch.chdir(tmp_path)
    write_clip("a.mp4", map(scenery, range(4)))
    trained = psnr("train a.mp4 -o a.ply --steps 1 --downscale 8")
    assert len(load_capture("a.mp4", workspace="a.poses").train) == 3
    shutil.rmtree("a.poses")
    Path("a.mp4").rename("b.mp4")
    assert psnr("eval a.ply b.mp4") == pytest.approx(trained)
    assert (len(searches), Path("a.poses").exists()) == (1, False)


def test_videos_that_cannot_be_posed_say_why(tmp_path, monkeypatch):
    (tmp_path / "a.mp4").write_text("not one")
    with pytest.raises(ValueError, match=r"a\.mp4: it is not a video"):
        load_capture(tmp_path / "a.mp4")
    with pytest.raises(ValueError, match=r"a\.mp4: it is too short, or moves too little"):
        load_capture(write_clip(tmp_path / "a.mp4", [scenery(0)] * 5))
    monkeypatch.setattr(photographs, "_reconstruct", lambda *_: Verdict(lacks_parallax=True))
    with pytest.raises(ValueError, match=r"a\.mp4: no poses .* show no parallax"):
        load_capture(write_clip(tmp_path / "a.mp4", map(scenery, range(3))))
