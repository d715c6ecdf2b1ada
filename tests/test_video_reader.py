"""The video reader that every plugin's copy of the runtime holds."""

import errno
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from kernelyard.splat_raster._runtime import FileError

av = pytest.importorskip("av")
video = pytest.importorskip("kernelyard.splat_raster._runtime.programs.video")
video_reader = pytest.importorskip("kernelyard.splat_raster._runtime.programs.video_reader")

FRAMES = np.random.default_rng(0).integers(0, 256, (12, 32, 48, 4), np.uint8)
CODECS = {  # of the picture and the sound
    ".mp4": ("libx264", "aac"),
    ".mov": ("mpeg4", "pcm_s16le"),
    ".mkv": ("libx264", "aac"),
    ".webm": ("libvpx", "libopus"),
    ".avi": ("mpeg4", "pcm_s16le"),
    ".ts": ("libx264", "aac"),
    ".flv": ("libx264", "aac"),
}


def save(
    path,
    *,
    times=range(12),
    sound_seconds=0,
    piped=False,
    codec=None,
    pixels="yuv420p",
    turn=None,
    flags="faststart",
):
    """`times` are in frames. An MP4 hides those before 0 with an edit list."""
    usual_codec, sound_codec = CODECS[path.suffix]
    options = {"movflags": flags} if path.suffix in (".mp4", ".mov") else {}
    if piped:  # the writer then cannot go back to state a length
        options["seekable"] = "0"
    with av.open(str(path), "w", container_options=options) as file:
        stream = file.add_stream(codec or usual_codec, 25, width=48, height=32, pix_fmt=pixels)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        track = sound_seconds and file.add_stream(sound_codec, 48000, layout="mono")
        for time, pixels_of_frame in zip(times, FRAMES, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels_of_frame, "rgba")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
        if track:
            silence = np.zeros((1, 48000 * sound_seconds), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "flt", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            file.mux(track.encode(samples) + track.encode(None))
    return path


def frames_of(path):
    reader = video_reader.VideoReader(path, threads=1)
    return [reader.pixels_of(frame) for frame in reader.decode()]


def outcome(path):
    """How many frames are read, and the first thing that is said."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        try:
            return len(frames_of(path)), ""
        except (FileError, UserWarning) as said:
            return None, str(said)


@pytest.mark.parametrize("suffix", CODECS)
def test_a_whole_video_is_never_accused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    for options in [
        {},
        {"sound_seconds": 2},
        {"times": [0, 1, 2, 9, 10, 11, 30, 31, 32, 33, 70, 71]},
        {"times": range(100, 112)},
        {"piped": True, "flags": "frag_keyframe+empty_moov"},
    ]:
        assert outcome(save(path, **options)) == (12, ""), options


def test_frames_that_an_edit_list_hides_are_not_missed(tmp_path):
    path = save(tmp_path / "a.mp4", times=range(-5, 7))
    assert video_reader.VideoReader(path).stated_count == 12
    assert outcome(path) == (7, "")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a{suffix}", {}) for suffix in CODECS),
        ("fragments.mp4", {"flags": "frag_keyframe+empty_moov"}),
        ("recording.mkv", {"piped": True}),
    ],
)
def test_a_video_that_is_cut_off_is_named(tmp_path, name, options):
    content = (path := save(tmp_path / name, **options)).read_bytes()
    with av.open(str(path)) as file:
        starts = [packet.pos for packet in file.demux(video=0) if packet.size]
    cuts = [starts[6] + 21, starts[-1] + 21]
    if path.suffix != ".ts":  # which, cut between two frames, is a whole and shorter one
        cuts.append(starts[2])
    for size in cuts:
        path.write_bytes(content[:size])
        said = outcome(path)[1]
        assert said.startswith(str(path)), size
        assert "cut off" in said


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".avi", ".ts"])
def test_a_download_that_stopped_short_is_named(tmp_path, suffix):
    """It has its full size, but zeros where pieces never came."""
    content = (path := save(tmp_path / f"a{suffix}")).read_bytes()
    half, quarter = len(content) // 2, len(content) // 4
    for blank in [len(content) - half, quarter][: 1 if suffix == ".ts" else 2]:
        path.write_bytes(content[:half] + bytes(blank) + content[half + blank :])
        said = outcome(path)[1]
        assert said.startswith(str(path)), blank
        assert "damaged" in said


@pytest.mark.parametrize("codec", ["libvpx-vp9", "libvpx"])
def test_a_webm_has_its_alpha(tmp_path, codec):
    alpha = np.tile(np.arange(0, 240, 5, dtype=np.uint8), (32, 1))
    with av.open(str(path := tmp_path / "a.webm"), "w") as file:
        options = {"auto-alt-ref": "0"}
        stream = file.add_stream(codec, 25, options, width=48, height=32, pix_fmt="yuva420p")
        frame = av.VideoFrame.from_ndarray(np.dstack([0 * alpha] * 3 + [alpha]), "rgba")
        file.mux(stream.encode(frame) + stream.encode(None))
    (pixels,) = frames_of(path)
    assert np.abs(pixels[..., 3] - alpha.astype(int)).max() < 6


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_turned_and_mirrored_as_a_player_would(tmp_path, degrees, mirrored):
    path = save(tmp_path / "a.mov", codec="png", pixels="rgba", turn=(degrees, mirrored))
    reader = video_reader.VideoReader(path)
    expected = np.rot90(FRAMES[0], degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(reader.pixels_of(reader.first_frame), expected)
    assert (reader.height, reader.width, reader.channels) == expected.shape
    assert np.array_equal(reader.orientation.as_stored(expected), FRAMES[0])


def test_a_frame_past_the_limit_is_refused(tmp_path):
    with pytest.raises(FileError, match="it is 48x32, more than the limit of 1000 pixels"):
        video_reader.VideoReader(save(tmp_path / "a.mp4"), max_pixels=1000)


def test_only_ffmpegs_complaints_of_a_file_are_blamed_on_it(tmp_path):
    path = save(tmp_path / "a.mp4")
    with pytest.raises(ValueError, match=r"^a bug$"), video.open_video(path):
        raise ValueError("a bug")
    with pytest.raises(MemoryError), video.open_video(path):
        av.error.err_check(-errno.ENOMEM)
    with pytest.raises(OSError, match="No space") as caught, video.creating_video(path):
        av.error.err_check(-errno.ENOSPC)
    assert (caught.value.errno, Path(caught.value.filename)) == (errno.ENOSPC, path)
