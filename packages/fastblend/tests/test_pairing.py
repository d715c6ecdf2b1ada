"""Frames meet by time or by number, and keys land where their names say."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("av")
import av

from kernelyard.fastblend._media.clips import open_clip
from kernelyard.fastblend._media.pairing import beside
from kernelyard_testing.clips import facts, ramps, save_folder, save_video, sound_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


def save_numbered(name, numbers, rate=None, start=0, beep_at=None):
    """Frame n has the level 10 n. With a rate it is a video, which begins at frame `start`."""
    frames = [np.full((16, 16, 3), 10 * n, np.uint8) for n in range(len(numbers))]
    if rate is None:
        Path(name).mkdir()
        for number, frame in zip(numbers, frames, strict=True):
            Image.fromarray(frame).save(f"{name}/{name}.{number:04}.png")
        return Path(name)
    with av.open(f"{name}.mkv", "w") as file:
        stream = file.add_stream("ffv1", rate, width=16, height=16, pix_fmt="bgr0")
        track = beep_at and file.add_stream("pcm_s16le", 8000, layout="mono")
        for number, pixels in zip(numbers, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = start + number, Fraction(1, rate)
            file.mux(stream.encode(frame))
            if track:
                level = np.full((1, 8000 // rate), 9000 * (number == beep_at), np.int16)
                samples = av.AudioFrame.from_ndarray(level, "s16", "mono")
                samples.sample_rate, samples.pts = 8000, (start + number) * 8000 // rate
                file.mux(track.encode(samples))
        file.mux(stream.encode(None))
    return Path(f"{name}.mkv")


ALL = range(12)


@pytest.mark.filterwarnings("ignore:.*missing")
@pytest.mark.parametrize(
    ("style", "guide", "expected", "is_guess"),
    [
        ((range(6), 15), (ALL, 30), range(0, 12, 2), False),
        ((ALL, 30), (range(4), 10), [n // 3 for n in ALL], False),
        (([0, 1, 5, 6, 9], 30), (ALL, 30, 50), [0, 1, 5, 6, 9], False),
        ((ALL, 8), (ALL, 30), ALL, False),  # only its rate was changed
        ((range(3), 15), (ALL, 30), [0, 2, 4], True),
        (([0, 1, 2, 4, 5],), (ALL,), [0, 1, 2, 4, 5], False),
        ((range(1, 13),), (ALL,), ALL, False),
        (([1001, 1002, 1004, 1005],), (range(5),), [0, 1, 3, 4], False),
        (([1004, 1006, 1008],), (range(1001, 1013),), [3, 5, 7], False),
        ((range(5),), ([0, 1, 3, 4],), [0, 1, 1, 2, 3], False),
        ((range(3),), (range(1001, 1013),), range(3), True),
        ((range(0, 12, 3),), (ALL, 30), range(0, 12, 3), False),
        (([1, 2, 3, 5, 6],), (range(6), 30), [0, 1, 2, 4, 5], False),
        (([5, 6],), (ALL, 30), [5, 6], True),
        ((range(5), 30), ([1, 2, 4, 5],), [0, 1, 1, 2, 3], False),
    ],
)
def test_frames_meet(recwarn, style, guide, expected, is_guess):
    clips = open_clip(save_numbered("s", *style)), open_clip(save_numbered("g", *guide))
    recwarn.clear()
    assert [int(frame[0, 0, 0]) // 10 for frame in beside(*clips)] == list(expected)
    assert bool(recwarn.list) == is_guess


def test_a_second_reading_keeps_the_times_that_the_encoder_may_still_need():
    video = open_clip(save_numbered("g", range(25), 30))
    times = [video.times[number] for number, _ in enumerate(video)]
    next(decoded := video._decode_and_keep_times())
    assert video.times == times
    decoded.close()


def beep_and_frames(path):
    """When the beep starts, and when each frame does."""
    with av.open(path) as file:
        beep = next(x.time for x in file.decode(audio=0) if x.to_ndarray().any())
    return beep, facts(path)[4]


@pytest.mark.parametrize(
    ("style", "options", "beep", "times"),
    [
        ((range(6), 5), (), 0.6, [0, 0.2, 0.4, 0.6, 0.8, 1]),
        ((range(6),), ("--fps", 5), 0.6, [0, 0.2, 0.4, 0.6, 0.8, 1]),
        (([4, 5, 7, 8],), (), 0.2, [0, 0.1, 0.3, 0.4]),
    ],
)
def test_the_guides_sound_stays_in_step(run, style, options, beep, times):
    guide = save_numbered("g", ALL, 10, start=20, beep_at=6)
    run("deflicker", guide, save_numbered("s", *style), "-o", "out.mkv", "--window", 0, *options)
    assert beep_and_frames("out.mkv") == (pytest.approx(beep, abs=0.002), times)


def test_sound_that_cannot_stay_in_step_is_left_out(run):
    guide = save_video(Path("g.mp4"), ramps(9), sound="aac")
    assert "would not stay in step" in run("deflicker", guide, "-o", "out.mp4", "--fps", 8)
    with pytest.raises(IndexError):
        sound_of("out.mp4")


def test_a_missing_picture_holds_the_one_before(run):
    run("deflicker", save_numbered("s", [0, 1, 3]), "-o", "out.mp4", "--fps", 10)
    assert facts("out.mp4")[4] == [0, 0.1, 0.3]


def place(run, guide, stems, *options, status=0):
    Path("keys").mkdir()
    for stem in stems:
        Image.new("RGB", (16, 16)).save(f"keys/{stem}.png")
    notes = run(
        "interpolate",
        guide,
        "keys",
        "-o",
        "out",
        "--cuts",
        "none",
        "--temporal-weight",
        0,
        *options,
        status=status,
    )
    return [int(line.split("-> frame ")[1].split()[0]) for line in run.printed.splitlines()], notes


@pytest.mark.parametrize("rate", [None, 30])
@pytest.mark.parametrize(
    "stems",
    [
        "shot_00004_v1|shot_00009_v2",
        "shot2_v003_0004|shot2_v001_0009",
        "00000-00004|00001-00009",
        "0004_00001_|0009_00002_",
        "00012-3417719021-0004|00013-3417719022-0009",
        "4 copy 2|9",
        "key 4 (1)|key 9 (3)",
        "paint4@2x|paint9_1920x1080",
        "g.0004 final2|g.0009",
        "Untitled (4)|Untitled (9)",
    ],
)
def test_keys_land_where_their_names_say(run, rate, stems):
    assert place(run, save_numbered("g", ALL, rate), stems.split("|")) == ([4, 9], "")


@pytest.mark.parametrize(
    ("stems", "options", "frames", "said"),
    [
        ("ComfyUI_00001_|ComfyUI_00002_|ComfyUI_00003_", "", [0, 1, 2], "bunched at the start"),
        ("ComfyUI_00001_|ComfyUI_00002_", "--key-frames 0,5", [0, 5], ""),
        ("1001|1012", "--first-frame 1001", [0, 11], ""),
        ("3|12", "", [2, 11], ""),  # a twelfth frame shows that they count from 1
        ("3_7", "", [7], "for frame 7, not 3"),
        ("first|last", "", [0, 1], "the names give no frame numbers"),
    ],
)
def test_only_a_guess_gets_a_note(run, stems, options, frames, said):
    found, notes = place(run, save_numbered("g", ALL, 30), stems.split("|"), *options.split())
    assert found == frames
    assert said in notes if said else not notes


@pytest.mark.parametrize("first", [0, 1])
def test_a_key_numbered_1_goes_to_the_frame_that_it_resembles(run, pan, first):
    frames = pan(3)[0].numpy()
    keys = save_folder(Path("keys"), 255 - frames[1 - first][None], first=1)
    notes = run("interpolate", save_video(Path("g.mp4"), frames), keys, "-o", "out")
    assert run.printed == f"1.png -> frame {1 - first}\n"
    assert f"add --first-frame {1 - first}" in notes


@pytest.mark.parametrize(
    ("stems", "options", "said"),
    [
        ("shot_4_v1|shot_4_v2", "", "another key, shot_4_v1.png, is for the same frame"),
        ("4|1004", "", "1004.png: its name matches no frame"),
        ("0|12", "", "12.png: its name matches no frame"),
        ("1|2", "--key-frames 3", "--key-frames: expected 2 numbers"),
        ("1|2", "--key-frames 3,12", "has 12 frames"),
    ],
)
def test_keys_that_have_no_place(run, stems, options, said):
    guide = save_numbered("g", ALL, 30)
    assert said in place(run, guide, stems.split("|"), *options.split(), status=1)[1]
