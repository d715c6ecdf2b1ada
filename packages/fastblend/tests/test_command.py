import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.fastblend import compat, deflicker
from kernelyard.fastblend._cli import deflicker as subcommand

pytest.importorskip("av")
from kernelyard_testing.clips import (
    NTSC,
    facts,
    pixels_of,
    ramps,
    save_folder,
    save_video,
    sound_of,
)


def save_animation(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("in.mp4", (36, 60), {}),
        ("IN.MOV", (32, 48), {"turn": 90}),
        ("in.mp4", (32, 48), {"color_range": 2, "colorspace": 1}),
        ("in.mp4", (32, 48), {"color_range": 1, "colorspace": 9, "pixels": "yuv420p10le"}),
        ("in.mkv", (33, 47), {"pixels": "yuv444p"}),
        ("in.mkv", (33, 47), {"pixels": "gray", "codec": "ffv1", "color_range": 2}),
        ("in.mp4", (32, 48), {"times": [0, 40, 200, 230]}),
        ("in.avi", (32, 48), {"pixels": "yuvj420p", "codec": "mjpeg", "color_range": 2}),
    ],
)
def test_a_video_keeps_what_it_is(run, tmp_path, name, size, options):
    source, out = save_video(tmp_path / name, ramps(4, *size), **options), tmp_path / "Out.MP4"
    notes = run("deflicker", source, source, "-o", out, "--window", 0, "--crf", 4)
    assert facts(out) == facts(source)
    difference = pixels_of(out) - pixels_of(source)
    assert np.abs(difference).mean() < 2
    assert abs(difference.mean()) < 0.7
    assert not notes


@pytest.mark.parametrize(
    ("source", "codec", "out"),
    [("a.mp4", "aac", "b.mp4"), ("a.mov", "pcm_s16le", "b.mp4"), ("a.mp4", "aac", "b.webm")],
)
def test_the_guide_lends_a_folder_its_sound_and_rate(run, tmp_path, source, codec, out):
    guide, out = save_video(tmp_path / source, ramps(15), sound=codec), tmp_path / out
    notes = run(
        "deflicker", guide, save_folder(tmp_path / "style", ramps(15)), "-o", out, "--window", 1
    )
    assert facts(out)[4] == pytest.approx(facts(guide)[4], abs=0.011)
    if "encoded again" in notes:
        assert len(sound_of(out)) == pytest.approx(24024, abs=2500)
        assert sound_of(out).std() == pytest.approx(0.35, abs=0.04)
    else:
        assert np.array_equal(sound_of(out), sound_of(guide))


def test_a_turned_guide_fits_upright_pictures(run, tmp_path):
    upright = np.rot90(ramps(2), 1, (1, 2))
    guide = save_video(tmp_path / "guide.mp4", ramps(2), turn=90)
    keys = save_folder(tmp_path / "keys", upright[:1])
    assert run("interpolate", guide, keys, "-o", tmp_path / "out") == ""
    assert np.abs(pixels_of(tmp_path / "out")[1] - upright[0]).mean() < 4


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_folders_as_people_keep_them(run, tmp_path, pan, channels):
    guide, _, style = (
        x.repeat(1, 1, 1, 2)[..., :channels].squeeze(3).numpy() for x in pan(12, 21, 27)
    )
    folders = (
        save_folder(tmp_path / "g", guide, "Shot 2 ({}).PNG", 1),
        save_folder(tmp_path / "s", style, "{}.tif"),
    )
    for stray in ("._3.png", "notes 1.txt", "cover.jpg"):
        (folders[0] / stray).write_text("stray")
    assert "cover.jpg" in run("deflicker", *folders, "-o", tmp_path / "new" / "out", "--window", 2)
    written = np.stack([Image.open(tmp_path / "new" / "out" / f"{n}.png") for n in range(12)])
    assert np.array_equal(written, deflicker(guide, style, window=2).squeeze(3))


def test_pictures_of_mixed_kinds_are_read_alike(run, tmp_path):
    folder, grey = tmp_path / "in", np.full((8, 12), 77, np.uint8)
    folder.mkdir()
    Image.fromarray(grey).save(folder / "0.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "1.png")
    Image.fromarray(grey).convert("P").save(folder / "2.png")
    (turned := Image.Exif())[0x0112] = 6
    Image.fromarray(grey.T).convert("CMYK").save(folder / "3.jpeg", exif=turned, quality=100)
    run("deflicker", folder, folder, "-o", tmp_path / "out", "--window", 0)
    assert np.array_equal(pixels_of(tmp_path / "out"), np.full((4, 8, 12, 3), 77))


def test_transparency_is_kept_where_it_can_be(run, tmp_path):
    frames = np.concatenate([ramps(), ramps()[..., :1]], 3)
    source = save_video(tmp_path / "in.mov", frames, codec="png", pixels="rgba")
    assert "drops the transparency" in run(
        "deflicker", source, source, "-o", tmp_path / "a.mp4", "--window", 0
    )
    for out in (tmp_path / "a.mov", tmp_path / "a.mkv"):
        run("deflicker", source, source, "-o", out, "--window", 0)
        assert np.array_equal(pixels_of(out, "rgba"), frames)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.webp", {"lossless": True}), ("a.png", {}), ("a.apng", {}), ("a.GIF", {}), ("a.tif", {})],
)
def test_an_animation_is_a_clip_with_its_own_timing(run, tmp_path, name, options):
    frames = ramps() // 32 * 32  # few enough colours for a GIF
    frames[:, 0, 0, 0] = range(4)  # or a frame like the last would be merged with it
    guide = save_video(tmp_path / "guide.mp4", frames)
    style = save_animation(tmp_path / name, frames, duration=[40, 160, 40, 70], **options)
    for out in ("out", "out.mp4"):
        assert run("deflicker", guide, style, "-o", tmp_path / out, "--window", 0) == ""
    assert np.array_equal(pixels_of(tmp_path / "out"), frames)
    times = facts(guide)[4] if name == "a.tif" else [0, 0.04, 0.2, 0.24]
    assert facts(tmp_path / "out.mp4")[4] == times


def test_an_animation_keeps_its_transparency(run, tmp_path):
    frames = np.full((3, 32, 48, 4), 255, np.uint8)
    frames[1, :9], frames[2, :20] = 0, 0
    clip = save_animation(tmp_path / "a.png", frames)
    run("deflicker", clip, clip, "-o", tmp_path / "out", "--window", 0)
    assert np.array_equal(pixels_of(tmp_path / "out"), frames)


@pytest.mark.parametrize("frames_left", [1, 3])
def test_a_gif_that_is_cut_between_frames_gets_a_note(run, tmp_path, frames_left):
    clip = save_animation(tmp_path / "a.gif", ramps(), duration=40)
    start_of_frame = b"!\xf9\x04"
    clip.write_bytes(
        start_of_frame.join(clip.read_bytes().split(start_of_frame)[: frames_left + 1])
    )
    notes = run("deflicker", clip, clip, "-o", tmp_path / "out", "--window", 0)
    assert "a.gif lacks the end of a GIF, so it may be cut off" in notes
    assert len(pixels_of(tmp_path / "out")) == frames_left


def test_a_video_under_a_gifs_name_is_read(run, tmp_path):
    clip = save_video(tmp_path / "a.mp4", ramps()).rename(tmp_path / "a.gif")
    run("deflicker", clip, clip, "-o", tmp_path / "out", "--window", 0)
    assert len(pixels_of(tmp_path / "out")) == 4


def test_a_key_of_several_frames_gets_a_note(run, tmp_path):
    key = save_animation(tmp_path / "0.webp", ramps())
    notes = run("interpolate", save_folder(tmp_path / "g", ramps(2)), key, "-o", tmp_path / "out")
    assert "0.webp holds several frames, of which only the first is read" in notes


@pytest.mark.parametrize(
    ("stems", "said"),
    [
        ("0 1 2 4", "1 frame is missing: between 2.png and 4.png"),
        ("v2_10 v2_20 v2_50 v2_60", "2 frames are missing"),
        ("1-907 2-33 4-512 5-8", "between 2-33.png and 4-512.png"),  # each with its seed
        ("1001 1003 1005 1007", None),
        ("0ms 33ms 67ms 100ms", None),
        ("s1_1 s1_2 s2_1 s2_2", None),
    ],
)
def test_a_gap_in_a_sequence_gets_a_note(run, tmp_path, stems, said):
    (clip := tmp_path / "clip").mkdir()
    for stem, frame in zip(stems.split(), ramps(), strict=True):
        Image.fromarray(frame).save(clip / f"{stem}.png")
    notes = run("deflicker", clip, clip, "-o", tmp_path / "out", "--window", 0)
    assert said in notes if said else not notes


@pytest.mark.parametrize(
    ("name", "tag"), [("a.mp4", b"VideoHandler"), ("a.mp4", b"SoundHandler"), ("a.mkv", b"Lavf")]
)
def test_tags_that_are_not_utf8_do_no_harm(run, tmp_path, name, tag):
    source, out = save_video(tmp_path / name, ramps(), sound="aac"), tmp_path / f"out {name}"
    sound, content = sound_of(source), source.read_bytes()
    assert tag in content
    source.write_bytes(content.replace(tag, b"\xe9" + tag[1:]))
    assert run("deflicker", source, source, "-o", out, "--window", 0) == ""
    assert np.array_equal(sound_of(out)[-3000:], sound[-3000:])


def test_unequal_clips_are_fitted_with_a_note(run, tmp_path):
    guide = save_video(tmp_path / "guide.mp4", ramps(30, 64, 96), sound="aac")
    style, out = save_video(tmp_path / "style.mp4", ramps(6)), tmp_path / "out.mp4"
    notes = run("deflicker", guide, style, "-o", out, "--fps", "29.97")
    assert "guide.mp4 is resized from 96x64 to the 48x32" in notes
    assert "style.mp4 has only 6 frames" in notes
    assert facts(out) == facts(style)
    assert len(sound_of(out)) == pytest.approx(6 * 1602, abs=2500)


@pytest.mark.parametrize("names", ["frame_{:04d}.jpg", "take3_key{}.png"])
def test_keys_find_their_frames(run, tmp_path, names):
    guide = save_folder(tmp_path / "guide", ramps(5), "frame_{:04d}.png", 10)
    keys = save_folder(
        tmp_path / "keys", np.full((2, 32, 48), [[[20]], [[220]]], np.uint8), names, 11
    )
    run("interpolate", guide, keys, "-o", tmp_path / "out")
    assert pixels_of(tmp_path / "out")[:, 9, 9].tolist() == [20, 20, 220, 220, 220]


def test_a_mask_of_another_size_is_fitted_with_a_note(run, tmp_path):
    guide, mask = save_folder(tmp_path / "guide", ramps(5)), tmp_path / "mask.png"
    Image.fromarray(np.full((4, 6), 255, np.uint8)).save(mask)
    assert "mask.png is resized" in run(
        "deflicker", guide, guide, "-o", tmp_path / "b", "--mask", mask
    )


@pytest.mark.parametrize(
    "kind", ["missing", "empty", "text", "cut off", "no pictures", "bad picture", "sizes"]
)
def test_a_broken_input_gets_one_line_and_no_output(run, tmp_path, pan, kind):
    frames, bad, out = pan(12)[0].numpy(), tmp_path / "bad.mp4", tmp_path / "out" / "out.mp4"
    good = save_video(tmp_path / "good.mp4", frames)
    contents = {"empty": b"", "text": b"hello\n" * 99, "cut off": good.read_bytes()[:-900]}
    if kind in contents:
        bad.write_bytes(contents[kind])
    elif kind != "missing":
        bad = save_folder(tmp_path / "bad", frames[: 12 * (kind != "no pictures")])
        if kind == "bad picture":
            (bad / "7.png").write_bytes((bad / "7.png").read_bytes()[:200])
        if kind == "sizes":
            Image.new("RGB", (5, 5)).save(bad / "7.png")
    out.parent.mkdir()
    out.write_text("earlier work")
    (line,) = run("deflicker", good, bad, "-o", out, status=1).splitlines()
    assert line.startswith(f"kernelyard-fastblend: {bad}")
    assert [file.read_text() for file in out.parent.iterdir()] == ["earlier work"]


def test_bad_outputs_are_refused(run, tmp_path):
    source = save_video(tmp_path / "in.mp4", ramps())
    assert "it is an input too" in run("deflicker", source, source, "-o", source, status=1)
    assert "expected a folder, or" in run(
        "deflicker", source, source, "-o", tmp_path / "a.gif", status=1
    )
    assert len(run("deflicker", source, source, "-o", source / "a.mp4", status=1).splitlines()) == 1


@pytest.mark.parametrize("out", ["out.mp4", "frames"])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(run, tmp_path, monkeypatch, out, sent):
    def interrupted(*_, **__):
        yield from torch.from_numpy(ramps())
        os.kill(os.getpid(), sent)
        yield from torch.from_numpy(ramps())

    source = save_video(tmp_path / "in.mp4", ramps(8))
    monkeypatch.setattr(
        subcommand, "iter_deflicker", lambda guide, *_, **__: interrupted(list(guide))
    )
    assert "stopped" in run("deflicker", source, source, "-o", tmp_path / out, status=130)
    assert list(tmp_path.iterdir()) == [source]


def test_fastblends_front_ends(tmp_path):
    frames = ramps(5, 54, 60)  # not multiples of 16
    guide, style = (
        save_video(tmp_path / "g.mp4", frames, sound="aac"),
        save_folder(tmp_path / "s", frames),
    )
    options = 5, 2, 10.0, "identity"
    result = compat.smooth_video(
        str(guide), "", None, str(style), "Balanced", 1, 8, 0, "", "29.97", *options
    )
    assert result == (str(style / "output"), float(NTSC), str(style / "output" / "video.mp4"))
    assert facts(style / "output" / "video.mp4") == facts(guide)
    assert np.array_equal(sound_of(result[2]), sound_of(guide))
    assert np.abs(pixels_of(style / "output" / "frames") - frames).mean() < 1.5

    keys = save_folder(tmp_path / "keys", 255 - frames[3:4], first=3)
    result = compat.interpolate_video(
        str(style), str(keys), str(tmp_path / "out"), "", 8, 1, *options
    )
    assert result[1] == 30 == facts(result[2])[3]
    assert np.array_equal(pixels_of(tmp_path / "out" / "frames")[3], 255 - frames[3])
