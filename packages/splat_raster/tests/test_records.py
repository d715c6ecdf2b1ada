"""`eval` and `render --capture` see a capture as the scene's training saw it."""

import json
import os
import shutil
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster._captures import photographs
from kernelyard.splat_raster._captures.reconstruction.messages import Verdict
from kernelyard.splat_raster._cli import eval as evaluation
from kernelyard.splat_raster._cli.captures import SceneCapture

pytest.importorskip("pycolmap")


@pytest.fixture
def command(capsys):
    """Returns a command's figures, or its exit status if it prints none; and then its notes."""

    def run(line):
        reports = line.startswith(("train", "eval"))
        status = main([*line.split(), *["--json"] * reports])
        printed = capsys.readouterr()
        return json.loads(printed.out) if reports and not status else status, printed.err

    return run


@pytest.fixture(autouse=True)
def project(colmap_project, monkeypatch):
    monkeypatch.chdir(colmap_project.parent)
    colmap_project.rename("cap")


def scores(figures):
    return figures["views"], figures["split"], pytest.approx(figures["psnr"], abs=1e-4)


@pytest.fixture
def trained(command):
    options = "--steps 3 --holdout 4 --downscale 2 --background white"
    figures, _ = command(f"train cap -o out/a.ply {options}")
    assert scores(figures)[:2] == (3, "held-out")
    return scores(figures)


def move_the_cameras(model):
    """As a second run of COLMAP would, which chooses other coordinates."""
    lines = [line.split() for line in (model / "images.txt").read_text().splitlines()]
    moved = [[*line[:5], "0.5", *line[6:]] if len(line) == 10 else line for line in lines]
    (model / "images.txt").write_text("\n".join(map(" ".join, moved)))


def forget_the_spare_copies():
    shutil.rmtree(os.environ["KERNELYARD_CACHE"])


def test_a_scene_keeps_its_record_under_any_name(command, trained):
    def evaluated(scene):
        figures, notes = command(f"eval {scene} cap")
        assert not notes
        return scores(figures)

    assert evaluated("out/a.ply") == trained
    assert evaluated(shutil.copy("out/a.ply", "far_away.ply")) == trained
    forget_the_spare_copies()
    assert evaluated("far_away.ply")[0] == 2  # the default split
    assert evaluated(Path("out/a.ply").rename("out/b.ply")) == trained
    assert command("convert out/b.ply other/c.spz") == (0, "")
    assert evaluated("other/c.spz")[:2] == trained[:2]


def test_the_record_keeps_how_the_capture_was_read(command):
    Path("cap/masks").mkdir()
    for file in Path("cap/images").iterdir():
        Image.fromarray(np.tri(48, 64, dtype=bool)).save(Path("cap/masks", file.name))
    choices = "--masks invert --origin 1,2,0.5 --fisheye crop --transparency flatten"
    command(f"train cap -o a.ply --steps 1 {choices}")

    def reread(line):
        parser = ArgumentParser()
        evaluation.add_options(parser)
        source = SceneCapture(parser.parse_args(f"a.ply cap {line}".split()))
        view = source.load(with_new_pictures=False).capture.test[0]
        return view.origin, bool(view.mask[0, -1])

    assert reread("") == ((1, 2, 0.5), True)
    assert reread("--masks use --origin 0,0,1") == ((0, 0, 1), False)
    record = json.loads(Path("a.ply.record.json").read_text())
    assert (record["fisheye"], record["transparency"]) == ("crop", "flatten")
    status, notes = command("eval a.ply cap -o cap/masks/00.png")
    assert (status, "masks/00.png" in notes) == (1, True)


def test_explicit_options_win(command, trained):
    for option in ("--downscale 1", "--background black"):
        views, split, psnr = scores(command(f"eval out/a.ply cap {option}")[0])
        assert (views, split) == trained[:2]
        assert psnr != trained[2].expected
    assert scores(command("eval out/a.ply cap --holdout 8")[0])[:2] == (2, "held-out")


def test_a_picture_that_was_trained_on_is_never_called_held_out(command, trained, capsys):
    for options in ("--holdout 3", "--holdout 3 --no-record"):
        figures, _ = command(f"eval out/a.ply cap {options}")
        assert (figures["views"], figures["split"], figures["trained_on"]) == (3, "mixed", 2)
    main(["eval", "out/a.ply", "cap", "--holdout", "3"])
    assert capsys.readouterr().out.startswith("3 views, 2 of them trained on: PSNR")

    command("train cap -o all.ply --steps 1 --holdout 0")
    assert scores(command("eval all.ply cap")[0])[:2] == (9, "training")
    assert scores(command("eval all.ply cap --holdout 8")[0])[:2] == (2, "training")


def test_a_missing_picture_does_not_shift_the_split(command, trained):
    Path("cap/images/01.png").unlink()
    figures, notes = command("eval out/a.ply cap")
    assert scores(figures) == trained
    assert "missing: 01.png" in notes


def test_a_new_picture_is_drawn_but_not_scored(command):
    Path("cap/images/00.png").rename("00.png")
    trained, _ = command("train cap -o a.ply --steps 1")
    Path("00.png").rename("cap/images/00.png")
    figures, notes = command("eval a.ply cap")
    assert scores(figures) == scores(trained)
    assert "new since training" in notes
    assert command("render a.ply --capture cap -o views")[0] == 0
    assert len(list(Path("views").iterdir())) == 9


def test_the_recorded_poses_outrank_new_ones(command, trained):
    command("render out/a.ply --capture cap -o before")
    move_the_cameras(Path("cap/sparse/0"))
    figures, notes = command("eval out/a.ply cap")
    assert scores(figures) == trained
    assert "its poses have changed" in notes

    command("render out/a.ply --capture cap -o after")
    command("render out/a.ply --capture cap -o own --no-record --downscale 2")
    before, after, own = (Image.open(f"{x}/render_03.png") for x in ("before", "after", "own"))
    assert before.size == own.size == (32, 24)
    assert np.array_equal(before, after)
    assert not np.array_equal(before, own)


def test_a_record_poses_bare_photographs_renamed_or_saved_again(command, trained):
    shutil.rmtree("cap/sparse")
    Path("cap/images/04.png").rename("cap/images/best.png")
    Image.open("cap/images/08.png").save("cap/images/08.png", compress_level=0)
    figures, notes = command("eval out/a.ply cap")
    assert scores(figures) == trained
    assert notes.count("\n") == 1
    assert "changed since training: 08.png" in notes


def test_another_captures_pictures_do_not_get_the_recorded_poses(command, trained):
    for file in Path("cap/images").iterdir():
        Image.open(file).rotate(180).save(file)
    move_the_cameras(Path("cap/sparse/0"))
    figures, notes = command("eval out/a.ply cap")
    assert (figures["views"], figures["trained_on"]) == (2, None)
    assert "its own poses are used" in notes

    shutil.rmtree("cap/sparse")
    for file in list(Path("cap/images").iterdir()):
        file.rename(file.with_stem(f"other{file.stem}"))
    status, notes = command("eval out/a.ply cap")
    assert status == 1
    assert "their poses in that scene are unknown" in notes


def test_an_edited_scene_gets_its_record_only_on_request(command, trained):
    scene = Path("out/a.ply")
    scene.write_bytes(scene.read_bytes().replace(b"\nelement", b"\ncomment edited\nelement", 1))
    figures, notes = command("eval out/a.ply cap")
    assert figures["trained_on"] is None
    assert "out/a.ply has changed since" in notes
    assert scores(command("eval out/a.ply cap --record out/a.ply.record.json")[0]) == trained


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"format": 1', '"format": 2', "a later release wrote it in format 2"),
        ('"held_out": true', '"held_out": "no"', "it is damaged"),
        ('"viewmat": [[', '"viewmat": [[1, ', "it is damaged"),
        ("}]}", "", "it is damaged"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(command, trained, old, new, reason):
    record = Path("out/a.ply.record.json")
    record.write_text(record.read_text().replace(old, new))
    figures, notes = command("eval out/a.ply cap")
    assert f"{record}: {reason}" in notes
    assert scores(figures) == trained  # by the spare copy
    assert command(f"eval out/a.ply cap --record {record}")[0] == 1


@pytest.fixture
def searches(monkeypatch):
    """Leaves bare photographs in `cap`, whose poses are "found" by copying the true model."""
    calls = []

    def reconstruct(files, model, show):
        calls.append([file.name for file in files])
        shutil.copytree("truth/0", model)
        return Verdict(posed=len(files), agreement=1)

    monkeypatch.setattr(photographs, "_reconstruct", reconstruct)
    Path("cap/sparse").rename("truth")
    for file in list(Path("cap/images").iterdir()):
        file.rename(Path("cap", file.name))
    return calls


def test_our_own_pictures_are_never_taken_for_photographs(command, searches):
    command("train cap -o cap/a.ply --steps 1")
    for output in ("cap/cover.jpg", "cap/cover.webp", "cap/images", "cap --capture cap"):
        assert command(f"render cap/a.ply --size 64x48 --frames 3 -o {output}")[0] == 0
    assert command("eval cap/a.ply cap -o cap/sheet.png")[1] == ""
    for untagged in ("old.views.jpg", "render_03.png"):  # as earlier releases wrote them
        Image.new("RGB", (64, 48)).save(Path("cap", untagged))
    assert "no pose" not in command("train cap -o b.ply --steps 1")[1]
    assert searches == [[f"{number:02}.png" for number in range(9)]] * 2


def test_without_a_record_poses_are_kept_or_found_aloud(command, searches):
    trained, _ = command("train cap -o cap/a.ply --steps 1")
    Path("cap/a.ply.record.json").unlink()
    forget_the_spare_copies()
    figures, notes = command("eval cap/a.ply cap")
    assert (scores(figures), notes, len(searches)) == (scores(trained), "", 1)

    shutil.copy("cap/a.ply", "b.ply")
    for line in ("eval b.ply cap", "eval b.ply cap", "render b.ply --capture cap -o b.png"):
        assert "b.ply has no record of its poses, so they are found anew" in command(line)[1]
