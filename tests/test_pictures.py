"""The picture reader that every plugin's copy of the runtime holds."""

import contextlib
import errno
import itertools
import pickle

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from kernelyard.fastblend._runtime import FileError
from kernelyard.fastblend._runtime.programs import pictures
from kernelyard.splat_raster import load_capture
from kernelyard_testing import captures

LEVELS = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
NOISE = np.random.default_rng(0).integers(0, 256, (4, 16, 24, 4), np.uint8)
# For each orientation tag, how an upright picture is stored.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def read(path, **options):
    with pictures.open_picture(path) as picture:
        return np.array(picture.decode(**options))


def read_rgb(path):
    return np.array(pictures.as_rgb(Image.fromarray(read(path)), (1, 0, 0)))


def read_frames(path):
    with pictures.without_decoder_warnings():
        return [np.array(picture.decode()) for picture in pictures.frames_in(path)]


def save_frames(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


def oriented(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("grey.png", Image.fromarray(LEVELS)),
        ("palette.png", Image.fromarray(LEVELS).convert("P")),
        ("cmyk.tif", Image.fromarray(LEVELS).convert("CMYK")),
        ("16 bits.png", Image.fromarray(LEVELS.astype("<u2") * 257)),
        ("16 bits.pgm", Image.fromarray(LEVELS.astype(np.int32) * 257)),
        ("big-endian.tif", Image.fromarray((LEVELS.astype(int) * 257).astype(">u2"))),
        ("16 bits in 32.tif", Image.fromarray(LEVELS.astype(np.int32) * 257)),
        ("32 bits.tif", Image.fromarray(LEVELS.astype(np.int32) * (2**31 // 255))),
        ("floats.tif", Image.fromarray(LEVELS.astype(np.float32) / 255)),
        ("8 bits in floats.tif", Image.fromarray(LEVELS.astype(np.float32))),
    ],
)
def test_every_kind_of_picture_gives_the_same_levels(tmp_path, name, picture):
    picture.save(tmp_path / name)
    assert np.array_equal(read_rgb(tmp_path / name), np.stack([LEVELS] * 3, 2))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_a_tiff_of_any_layout_gives_the_same_levels(tmp_path, dtype):
    tifffile = pytest.importorskip("tifffile")
    path, white = tmp_path / "a.tif", 1 if dtype[0] == "f" else np.iinfo(dtype).max
    layouts = ["miniswhite", "minisblack"], [(1, "contig"), (2, "contig"), (2, "separate")]
    colour_layouts = ["rgb"], [(3, "contig"), (3, "separate"), (4, "contig")]
    for (photometric, (channels, planes)), order, storage in itertools.product(
        [*itertools.product(*layouts), *itertools.product(*colour_layouts)],
        "<>",
        [{}, {"compression": "zlib"}, {"bigtiff": True}],
    ):
        expected = NOISE[0, ..., :channels]
        samples = np.rot90(expected) / 255
        if photometric == "miniswhite":
            samples[..., 0] = 1 - samples[..., 0]
        samples = (samples if white == 1 else (samples * white).round()).astype(dtype)
        tifffile.imwrite(
            path,
            (np.moveaxis(samples, 2, 0) if planes == "separate" else samples).squeeze(),
            photometric=photometric,
            planarconfig=planes if channels > 1 else None,
            extrasamples=["unassalpha"] * (channels % 2 == 0),
            byteorder=order,
            extratags=[(ExifTags.Base.Orientation, "H", 1, 6, True)],
            **storage,
        )
        layout = photometric, channels, planes, order, storage
        assert np.array_equal(read(path), expected.squeeze()), layout


def test_premultiplied_floats_are_made_straight(tmp_path):
    tifffile = pytest.importorskip("tifffile")
    samples = np.full((4, 6, 4), [0.2, 0.1, 0, 0.2], np.float32)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    assert read(tmp_path / "a.tif")[0, 0].tolist() == pytest.approx([255, 128, 0, 51], abs=3)


@pytest.mark.parametrize("levels", [np.int32([[-600, 70_000]]), np.float32([[-0.1, 1.2]])])
def test_an_overshoot_is_clipped(tmp_path, levels):
    Image.fromarray(levels).save(tmp_path / "a.tif")
    assert read(tmp_path / "a.tif").tolist() == [[0, 255]]


@pytest.mark.parametrize(
    ("levels", "reason"),
    [
        (np.float32([[0.5, 7.5]]), "expected floats in 0..1, got 0.5 to 7.5"),
        (np.float32([[0.5, np.nan]]), "expected floats in 0..1, got nan"),
        (np.int32([[0, 2**20]]), "past white in 16 bits and black in 32"),
    ],
)
def test_levels_with_no_plain_white_are_refused(tmp_path, levels, reason):
    Image.fromarray(levels).save(tmp_path / "a.tif")
    with pytest.raises(FileError, match=reason):
        read(tmp_path / "a.tif")


@pytest.mark.parametrize(("dtype", "step"), [(np.uint8, 1), (np.uint16, 257)])
def test_a_transparent_level_shows_the_background(tmp_path, dtype, step):
    Image.fromarray(LEVELS.astype(dtype) * step).save(tmp_path / "a.png", transparency=10 * step)
    assert read_rgb(tmp_path / "a.png")[0, :3].tolist() == [[0, 0, 0], [255, 0, 0], [20, 20, 20]]


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
def test_the_orientation_tag_is_obeyed_or_ignored(tmp_path, name, options):
    for orientation, store in STORED.items():
        path, stored = tmp_path / name, store(LEVELS)
        Image.fromarray(stored).save(path, exif=oriented(orientation), **options)
        with pictures.open_picture(path) as picture:
            assert picture.header == (6, 4, False, False)
            assert picture.size == stored.shape[::-1]
        assert np.array_equal(read(path), LEVELS)
        assert np.array_equal(read(path, upright=False), stored)


@pytest.mark.parametrize("orientation", STORED)
def test_deep_samples_are_upright_too(tmp_path, orientation):
    upright = 251 * NOISE[0, ..., :3].astype(np.uint16)
    store = STORED[orientation]
    Image.fromarray(store(upright[..., 0])).save(tmp_path / "grey.png", exif=oriented(orientation))
    tag = ExifTags.Base.Orientation, "H", 1, orientation, True
    pytest.importorskip("tifffile").imwrite(
        tmp_path / "colour.tif", store(upright), photometric="rgb", extratags=[tag]
    )
    for name, expected in [("grey.png", upright[..., :1]), ("colour.tif", upright)]:
        with pictures.open_picture(tmp_path / name) as picture:
            assert np.array_equal(picture.samples(), expected)


def test_further_pictures_that_are_no_frames_are_passed_over(tmp_path):
    frames = NOISE[..., :3]
    assert len(read_frames(save_frames(tmp_path / "gain map.jpg", frames, format="MPO"))) == 1
    with_poster = save_frames(tmp_path / "a.png", frames, default_image=True)
    assert np.array_equal(read_frames(with_poster), frames[1:])
    with pytest.importorskip("tifffile").TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(frames[0, ::2, ::2], subfiletype=1)  # a thumbnail
        tiff.write(frames[0])
    assert np.array_equal(read_frames(tmp_path / "a.tif"), frames[:1])


@pytest.mark.parametrize(
    ("name", "count"),
    [("a.jpg", 1), ("a.gif", 1), *itertools.product(["a.png", "a.webp", "a.tif"], [1, 3])],
)
def test_a_picture_cut_anywhere_is_whole_or_named(tmp_path, name, count):
    path = tmp_path / name
    save_frames(path, NOISE[:count, :4, :6, :3], format="MPO" if name == "a.jpg" else None)
    content, whole = path.read_bytes(), read_frames(path)
    for size in range(0, len(content), len(content) // 40):
        path.write_bytes(content[:size])
        with contextlib.suppress(FileError):
            assert np.array_equal(read_frames(path), whole), size


def test_a_tiff_cut_in_its_link_to_the_next_page_is_named(tmp_path):
    path = save_frames(tmp_path / "a.tif", NOISE[:2], compression="tiff_lzw")
    with Image.open(path) as image:  # the link follows a count, and 12 bytes for each tag
        link = image.tag_v2.offset + 2 + 12 * len(image.tag_v2)
    path.write_bytes(path.read_bytes()[: link + 2])
    with pytest.raises(FileError, match="cut off or damaged at its page 1"):
        read_frames(path)


def test_a_bad_picture_is_named_once(tmp_path):
    Image.fromarray(LEVELS).save(large := tmp_path / "large.png")
    (text := tmp_path / "text.png").write_text("hello")
    for path, reason in [
        (large, "it is 6x4, more than the limit of 23 pixels"),
        (text, "it is not a picture"),
        (tmp_path / "missing.png", "No such file or directory"),
    ]:
        with pytest.raises(FileError) as caught, pictures.open_picture(path, max_pixels=23):
            pass
        assert str(caught.value) == f"{path}: {reason}"
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("error", [ValueError("a bug"), OSError(errno.ENOSPC, "the output's")])
def test_the_callers_own_error_is_not_blamed_on_the_picture(tmp_path, error):
    Image.fromarray(LEVELS).save(tmp_path / "a.png")
    with pytest.raises(type(error)) as caught, pictures.open_picture(tmp_path / "a.png"):
        raise error
    assert caught.value is error


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(errno.ENOMEM, "no room"), OSError("out of memory when reading")],
)
def test_a_lack_of_memory_is_not_blamed_on_the_picture(tmp_path, monkeypatch, error):
    def fail(_):
        raise error

    Image.fromarray(LEVELS).save(tmp_path / "a.png")
    monkeypatch.setattr(ImageFile.ImageFile, "load", fail)
    with pytest.raises(MemoryError):
        read(tmp_path / "a.png")


def test_a_capture_reads_its_pictures_with_the_same_reader(tmp_path):
    pytest.importorskip("pycolmap")
    project = captures.colmap_project(captures.still_life(), tmp_path)
    files = sorted((project / "images").iterdir())[:3]
    greys = [np.array(Image.open(file))[..., 1] for file in files]
    Image.fromarray(greys[0].astype(np.float32) / 255).save(files[0], "TIFF")
    # The camera fits the first of these as it is stored, and the second only when it is upright.
    Image.fromarray(greys[1]).save(files[1], "TIFF", exif=oriented(6))
    save_frames(files[2], [np.rot90(greys[2])] * 2, format="TIFF", exif=oriented(6))
    with pytest.warns(UserWarning, match=f"{files[2].name} holds several frames"):
        views = {view.name: view for view in load_capture(project, holdout=0).train}
    for file, grey in zip(files, greys, strict=True):
        assert np.array_equal(views[file.name].image[..., 0], grey)
