"""What the command writes is as deep as what it read, and says what it is."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

pytest.importorskip("av")
import av
import tifffile

from kernelyard.fastblend._media.timing import timecode_after
from kernelyard.fastblend._runtime.programs.pictures import open_picture
from kernelyard.fastblend._runtime.programs.video import creating_video
from kernelyard.fastblend._runtime.programs.video_codecs import Encoding
from kernelyard.fastblend._runtime.programs.video_writer import Encoder
from kernelyard_testing import shared_file
from kernelyard_testing.clips import NTSC, pixels_of, ramps, save_folder, save_video

pytestmark = pytest.mark.usefixtures("in_a_folder")

UNCHANGED = "--window", 0
DEEP = np.random.default_rng(0).integers(1, 2**16, (16, 24, 4), np.uint16)


def save_still(name, codec, pixels, given, stored, **options):
    Path(name).parent.mkdir(exist_ok=True)
    encoder = av.CodecContext.create(codec, "w")
    (encoder.height, encoder.width), encoder.pix_fmt = pixels.shape[:2], stored
    encoder.options, encoder.time_base = options, Fraction(1)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), given)
    Path(name).write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None))))


def first_frame(path):
    with av.open(str(path)) as file:
        return next(file.decode(video=0))


def planes(frame, dtype="<u2"):
    rows = (np.frombuffer(plane, dtype).reshape(plane.height, -1) for plane in frame.planes)
    return [each[:, : plane.width] for each, plane in zip(rows, frame.planes, strict=True)]


def stream_of(path):
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        context = stream.codec_context
        return context.name, context.format.name, stream.metadata.get("timecode"), stream.profile


@pytest.mark.parametrize(
    ("name", "pixels", "given", "stored", "options"),
    [
        ("png", DEEP[..., 0], "gray16le", "gray16be", {}),
        ("png", DEEP, "rgba64le", "rgba64be", {}),
        ("tif", DEEP[..., :3], "rgb48le", "rgb48le", {"compression_algo": "lzw"}),
        ("tif", DEEP, "rgba64le", "rgba64le", {"compression_algo": "deflate"}),
        ("dpx", DEEP[..., :3] >> 6, "gbrp10le", "gbrp10le", {}),
        ("dpx", DEEP, "rgba64le", "rgba64le", {}),
    ],
)
def test_deep_pictures_come_back_bit_for_bit(run, name, pixels, given, stored, options):
    save_still(f"in/a.1001.{name}", name.replace("tif", "tiff"), pixels, given, stored, **options)
    command = "deflicker", "in", "-o", "out", *(["--format=tiff"] if name == "tif" else [])
    for _ in range(2):  # the second run knows the first one's frames
        assert run(*command, *UNCHANGED) == ""
    assert np.array_equal(first_frame(f"out/a.1001.{name}").to_ndarray(format=given), pixels)
    edited = Path(f"out/a.1001.{name}")
    edited.write_bytes(edited.read_bytes()[:-60] + bytes(1) + edited.read_bytes()[-60:])
    assert "frames would replace" in run(*command, status=1)


def test_deep_tiffs_become_pngs_with_all_their_bits(run):
    save_still("in/a.1001.tif", "tiff", DEEP, "rgba64le", "rgba64le")
    assert run("deflicker", "in", "-o", "out", *UNCHANGED) == ""
    assert np.array_equal(first_frame("out/a.1001.png").to_ndarray(format="rgba64le"), DEEP)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_picture_is_turned_as_a_shallow_one(orientation):
    tifffile.imwrite("a.tif", DEEP[..., :3], extratags=[(274, "H", 1, orientation)])
    with open_picture(Path("a.tif")) as picture:
        assert np.array_equal(picture.samples() >> 8, picture.decode())


def test_exr_keeps_its_light_and_others_show_it_on_srgbs_curve(run):
    light = (DEEP / 2**16).astype(np.float16).astype(np.float32)
    light[0, :3] = [[0.21404, 0.21404, 0.21404, 1], [900, 2, -0.25, 1], [0.25, 0.25, 0.25, 0.25]]
    save_still("in/1.exr", "exr", light, "gbrapf32le", "gbrapf32le", format="half")
    assert run("deflicker", "in", "-o", "out", *UNCHANGED) == ""
    assert np.array_equal(*(planes(first_frame(f"{x}/1.exr"), "<f2") for x in ("in", "out")))
    run("deflicker", "in", "-o", "shown", "--format", "png", "--bits", 8)
    expected = [[127, 127, 127, 255], [255, 255, 0, 255], [255, 255, 255, 64]]
    assert np.abs(pixels_of(Path("shown"))[0, 0, :3] - expected).max() <= 1


@pytest.mark.parametrize("name", ["exr", "dpx", "png"])
def test_a_deep_picture_that_is_cut_off_is_named(run, name):
    form = ("gbrpf32le",) * 2 if name == "exr" else ("rgb48le", "rgb48be")
    pixels = DEEP[..., :3].astype(np.float32) if name == "exr" else DEEP[..., :3]
    save_still(path := Path(f"in/1.{name}"), name, pixels, *form)
    content = path.read_bytes()
    for size in (9, len(content) // 2, len(content) - 40):
        path.write_bytes(content[:size])
        assert f"1.{name}: it is " in run("deflicker", "in", "-o", "out", status=1)


@pytest.mark.parametrize(
    ("out", "options", "codec"),
    [("a.mp4", ("--crf", 0), "hevc"), ("a.mov", ("--format", "prores"), "prores")],
)
def test_16_bits_become_the_right_10_bit_levels_and_come_back(run, out, options, codec):
    colours = np.array([[0, 0, 0], [65535] * 3, [32768] * 3, [65535, 0, 0]], np.uint16)
    bars = colours.repeat(16, 0)[None].repeat(64, 0)
    save_still("in/0.png", "png", bars, "rgb48le", "rgb48be")
    assert run("deflicker", "in", "-o", out, *options) == ""
    frame = first_frame(out)
    assert (stream_of(out)[0], frame.colorspace, frame.color_trc) == (codec, 1, 1)
    assert planes(frame)[0][9, 8::16].tolist() == [64, 940, 502, 250]  # BT.709's
    run("deflicker", out, "-o", "back")
    assert (
        np.abs(first_frame("back/00000.png").to_ndarray()[9, 8::16] - colours.astype(int)).max()
        < 80
    )


@pytest.mark.parametrize("name", ["prores422.mov", "prores4444.mov", "hlg.mov", "pq.mp4"])
def test_a_master_stays_what_it_is(run, name):
    source = shared_file(f"data/fastblend/spellings/{name}")
    assert run("deflicker", source, "-o", name, *UNCHANGED, "--crf", 4) == ""
    assert stream_of(name) == stream_of(source)
    ours, theirs = first_frame(name), first_frame(source)
    assert (ours.color_trc, ours.color_primaries) == (theirs.color_trc, theirs.color_primaries)


def test_prores_keeps_its_alpha_and_its_timecode_moves_with_its_start(run):
    frames = np.concatenate([ramps(6), ramps(6)[..., :1]], 3)
    with av.open("in.mov", "w") as file:
        stream = file.add_stream("prores_ks", 25, width=48, height=32, pix_fmt="yuva444p10le")
        stream.metadata["timecode"] = "01:00:00:23"
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgba")))
        file.mux(stream.encode(None))
    run("deflicker", "in.mov", "-o", "out.mov", *UNCHANGED)
    assert stream_of("out.mov") == stream_of("in.mov")
    assert (
        np.abs(pixels_of(Path("out.mov"), "rgba") - pixels_of(Path("in.mov"), "rgba")).mean() < 0.3
    )
    run("deflicker", "in.mov", save_folder(Path("late"), frames[3:], first=3), "-o", "late.mov")
    assert stream_of("late.mov")[2] == "01:00:01:01"


@pytest.mark.parametrize(
    ("start", "frames", "expected"),
    [("00:00:59;29", 1, "00:01:00;02"), ("00:09:59;29", 1, "00:10:00;00"),
     ("00:01:00;02", 0, "00:01:00;02"),
     ("23:59:59:29", 2, "00:00:00:01"), ("soon", 0, None)],
)  # fmt: skip
def test_timecodes(start, frames, expected):
    assert timecode_after(start, frames, NTSC) == expected


def test_tags_describe_the_pixels_that_are_written(run):
    hlg = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    guide = save_video(Path("hlg.mp4"), ramps(2), pixels="yuv420p10le", **hlg)
    keys = save_folder(Path("keys"), ramps(1))

    def tags(*arguments):
        notes = run(*arguments, "-o", "out.mp4")
        return first_frame("out.mp4").color_trc, first_frame("out.mp4").color_primaries, bool(notes)

    assert tags("deflicker", guide, save_folder(Path("style"), ramps(2))) == (1, 1, False)
    assert tags("interpolate", guide, keys) == (1, 1, True)
    assert tags("interpolate", guide, keys, "--colours", "guide") == (18, 9, False)
    run("deflicker", guide, "-o", "frames")
    assert tags("deflicker", "frames") == (18, 9, False)
    assert "only PNG can be tagged" in run("deflicker", guide, "-o", "tiffs", "--format", "tiff")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_shortest_clips_have_valid_times_in_hevc(run, count):
    run(
        "deflicker",
        save_folder(Path("in"), ramps(count, 32, 64)),
        "-o",
        "a.mp4",
        "--format",
        "hevc",
    )
    with av.open("a.mp4") as file:
        packets = [packet for packet in file.demux() if packet.size]
        assert len(packets) == count
        assert all(0 <= (x.pts - x.dts) * x.time_base < 0.2 for x in packets)


def test_narrow_deep_frames_are_kept_from_x265(run):
    run("deflicker", save_folder(Path("in"), ramps(4)), "-o", "a.mp4", "--bits", 10)
    assert stream_of("a.mp4")[:2] == ("h264", "yuv420p10le")


def test_untagged_hd_is_read_as_players_read_it(run):
    red = np.full((1, 16, 1280, 3), (200, 30, 30), np.uint8)
    frame = av.VideoFrame.from_ndarray(red[0], "rgb24").reformat(format="yuv420p", dst_colorspace=1)
    frame.colorspace = 2
    with av.open("in.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, width=1280, height=16)
        file.mux(stream.encode(frame) + stream.encode(None))
    assert first_frame("in.mp4").colorspace == 2
    run("deflicker", "in.mp4", "-o", "frames")
    assert np.abs(pixels_of(Path("frames")) - red).max() < 3
    run("deflicker", "in.mp4", "frames", "-o", "out.mp4")
    assert first_frame("out.mp4").colorspace == 1


@pytest.mark.parametrize("form", ["png", "tiff"])
def test_a_colour_profile_is_passed_on(run, form):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(ramps(1)[0]).save("0.png", icc_profile=profile)
    run("deflicker", "0.png", "-o", "out", "--format", form)
    with Image.open(next(Path("out").iterdir())) as written:
        assert written.info["icc_profile"] == profile


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize("form", ["h264", "prores"])
def test_fields_stay_apart_and_in_their_order(run, order, form):
    def is_top_first(name):
        graph = av.filter.Graph()
        frame = first_frame(name)
        source = graph.add_buffer(width=48, height=32, format=frame.format, time_base=Fraction(1))
        graph.link_nodes(source, graph.add("separatefields"), graph.add("buffersink"))
        graph.push(frame), graph.push(None)
        return frame.interlaced_frame, graph.pull().to_ndarray(format="rgb24")[..., 0].mean() > 128

    frames = np.zeros((3, 32, 48, 3), np.uint8)
    frames[:, ::2, :, 0], frames[:, 1::2, :, 2] = 220, 220
    with creating_video(Path("in.mp4")) as file:
        encoding = Encoding(field_order=order)
        video = Encoder(file, ".mp4", width=48, height=32, rate=NTSC, quality=4, encoding=encoding)
        for number, frame in enumerate(frames):
            video.encode(video.convert(frame), start=number)
        video.finish()
    assert run("deflicker", "in.mp4", "-o", "out.mov", "--format", form) == ""
    assert is_top_first("in.mp4") == is_top_first("out.mov") == (True, order == "tff")
    run("deflicker", "out.mov", "-o", "frames")
    assert np.abs(pixels_of(Path("frames")) - frames).mean() < 3


def test_a_paint_layer_is_laid_over_the_footage_only_where_there_is_no_alpha(run):
    guide, layer = (
        save_folder(Path("guide"), ramps(1).repeat(2, 0)),
        np.zeros((1, 32, 48, 4), np.uint8),
    )
    layer[:, :16] = 255
    keys = save_folder(Path("keys"), layer)
    for out in ("out", "out.mov", "out.webm", "out.mp4"):
        assert run("interpolate", guide, keys, "-o", out) == ""
    assert np.array_equal(pixels_of(Path("out"))[1], layer[0])
    run("deflicker", "out.webm", "-o", "webm")
    assert np.abs(pixels_of(Path("webm"))[1, ..., 3] - layer[0, ..., 3]).mean() < 2
    assert np.array_equal(pixels_of(Path("out.mov"), "rgba")[1], layer[0])
    shown = np.where(layer[..., 3:], 255, ramps(1))
    assert np.abs(pixels_of(Path("out.mp4")) - shown).mean() < 4


def test_a_mask_in_alpha_further_guides_and_large_keys(run):
    guide, mask = save_folder(Path("guide"), ramps(3)), np.zeros((1, 64, 96, 4), np.uint8)
    mask[:, ::2, :, 3] = 255
    keys, masks = save_folder(Path("keys"), ramps(1, 64, 96)), save_folder(Path("mask"), mask)
    options = "--size", "keys", "--mask", masks, "--mask-as-alpha", "--guide"
    assert run("interpolate", guide, keys, "-o", "out", *options, "guide:0.5") == ""
    assert np.array_equal(pixels_of(Path("out"))[2, ..., 3], mask[0, ..., 3])
    short = save_folder(Path("short"), ramps(2))
    assert "short: it lasts for only 2 of the 3" in run(
        "interpolate", guide, keys, "-o", "b", *options, short, status=1
    )


def test_an_opaque_key_in_floats_is_still_opaque_when_resized(run):
    guide = save_folder(Path("guide"), ramps(2))
    mask = save_folder(Path("mask"), np.zeros_like(ramps(1)))
    key = save_folder(Path("key"), np.full((1, 50, 70, 4), 255, np.uint8))
    run("deflicker", key, "-o", "floats", "--format", "exr")
    run("interpolate", guide, "floats", "--mask", mask, "-o", "out")
    with open_picture(min(Path("out").glob("*.exr"))) as picture:
        assert picture.samples().shape[2] == 3  # the footage shows, and nothing is clear


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("-o a.mp4 --format prores", "its --format is one of h264, hevc"),
        ("-o a --format h264", "a folder's --format is one of png"),
        ("-o a --format exr --bits 8", "exr takes --bits 16 or 32"),
        ("-o a.mp4 --bits 16", "has no 16 bits"),
        ("-o a.mp4 --format hevc", "hevc: expected frames at least 64 wide, got 48"),
        ("-o a --mask-as-alpha", "expected a --mask too"),
    ],
)
def test_outputs_that_cannot_be(run, options, said):
    assert said in run("deflicker", save_folder(Path("in"), ramps(1)), *options.split(), status=1)
