"""Nothing that a file says of its scene changes without a word."""

import gzip
import struct
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Cameras, Gaussians, load, render, save
from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster._captures.points import read_points
from kernelyard_testing import assert_near, shared_file

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

UTM = (431_000.25, 5_412_000.1, -3.0)


def scene(count=300, degree=2, unit=1.0):
    means, quats, opacities = torch.randn(count, 3), torch.randn(count, 4), torch.rand(count)
    scales, sh = 0.02 + 0.1 * torch.rand(count, 3), 0.2 * torch.randn(count, (degree + 1) ** 2, 3)
    return Gaussians(unit * means, quats, unit * scales, opacities, sh=sh)


def command(*arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        return main(list(map(str, arguments)))


def text_ply(path, *, comments=(), after="", **columns):
    """Two Gaussians. A column is a type and its values, or None to leave a usual one out."""
    usual = ["x", "y", "z", "opacity", *(f"{n}_{i}" for n in ("f_dc", "rot") for i in range(3))]
    whole = dict.fromkeys([*usual, "rot_3"], ("float", 1, 1))
    whole |= {f"scale_{i}": ("float", -4, -4) for i in range(3)}
    whole = {name: column for name, column in (whole | columns).items() if column}
    lines = ["ply", "format ascii 1.0", *(f"comment {c}" for c in comments), "element vertex 2"]
    lines += [f"property {column[0]} {name}" for name, column in whole.items()]
    rows = [" ".join(str(column[row]) for column in whole.values()) for row in (1, 2)]
    path.write_text("\n".join([*lines, after + "end_header", *rows]))
    return path


@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply", "a.sog", "a.glb"])
@pytest.mark.parametrize("marks", [{}, {"antialiased": True}, {"origin": UTM}])
def test_marks_are_kept(tmp_path, name, marks):
    save(tmp_path / name, original := scene().marked(**marks))
    again = load(tmp_path / name)
    assert (again.antialiased, again.origin) == (original.antialiased, original.origin)
    assert marks or (type(again) is Gaussians and b"comment" not in (tmp_path / name).read_bytes())


@pytest.mark.parametrize("version", [3, 4])
def test_spz_keeps_antialiasing_and_names_the_origin(tmp_path, version):
    with pytest.warns(UserWarning, match=r"a.spz cannot hold the origin, so add \(431000.25, "):
        save(tmp_path / "a.spz", scene().marked(antialiased=True, origin=UTM), spz_version=version)
    content = (tmp_path / "a.spz").read_bytes()
    header = gzip.decompress(content) if version == 3 else content
    assert (header[4], header[14], load(tmp_path / "a.spz").antialiased) == (version, 1, True)


def test_a_splat_names_the_lost_antialiasing(tmp_path):
    with pytest.warns(UserWarning, match="a.splat cannot hold the mark of antialiasing"):
        save(tmp_path / "a.splat", scene(degree=0).marked(antialiased=True))


@pytest.mark.parametrize(
    ("comment", "antialiased"),
    [
        ("SplatRenderMode: mip", True),
        ("SplatRenderMode: default", False),
        ("postshot.anti_aliasing=1", True),
        ("postshot.anti_aliasing=0", False),
    ],
)
def test_other_programs_comments(tmp_path, comment, antialiased):
    assert load(text_ply(tmp_path / "a.ply", comments=[comment])).antialiased == antialiased


def test_a_damaged_origin_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.ply: origin: expected three finite numbers"):
        load(text_ply(tmp_path / "a.ply", comments=["Kernelyard origin: 1 nan 3"]))


def test_render_obeys_the_mark_unless_told(tmp_path):
    def picture(name, *flags):
        assert command("render", tmp_path / name, "-o", out, "--size=32x32", "--up=z", *flags) == 0
        return np.array(Image.open(out), float).mean()

    out, specks = tmp_path / "a.png", scene()._replace(scales=torch.full((300, 3), 0.03))
    save(tmp_path / "plain.ply", specks)
    save(tmp_path / "mip.ply", specks.marked(antialiased=True))
    dim, bright = picture("mip.ply"), picture("plain.ply")
    assert dim < 0.5 * bright
    assert picture("plain.ply", "--antialiased") == pytest.approx(dim, rel=0.2)
    assert picture("mip.ply", "--no-antialiased") == pytest.approx(bright, rel=0.2)


def test_convert_keeps_the_vertical_axis_and_names_what_it_drops(tmp_path, capsys):
    more = {"filter_3D": ("float", 1, 1), "label": ("uchar", 1, 2), "nx": ("float", 0, 0)}
    camera = "element camera 1\nproperty float focal\n"
    source = text_ply(tmp_path / "a.ply", comments=["Vertical Axis: z"], after=camera, **more)
    assert command("convert", source, tmp_path / "b.ply") == 0
    said = capsys.readouterr().err
    assert "properties are not read: filter_3D, label\n" in said
    assert "elements are not read: camera\n" in said
    assert b"\ncomment Vertical Axis: z\n" in (tmp_path / "b.ply").read_bytes()
    assert command("convert", tmp_path / "b.ply", tmp_path / "b.spz") == 0
    assert "cannot hold the vertical axis, which is z" in capsys.readouterr().err


@pytest.mark.parametrize("vertical", ["x", "z"])
def test_a_gltf_stands_upright_and_comes_back_as_it_was(tmp_path, vertical):
    place = {"x": ("float", 1, 0), "y": ("float", 0, 0), "z": ("float", 0, 1)}
    source = text_ply(tmp_path / "a.ply", comments=[f"Vertical Axis: {vertical}"], **place)
    path = tmp_path / "a.gltf"
    assert command("convert", source, path) == 0
    assert command("convert", path, tmp_path / "b.ply") == 0
    assert f"Vertical Axis: {vertical}".encode() in (tmp_path / "b.ply").read_bytes()
    assert_near(load(tmp_path / "b.ply").means, load(source).means)
    # Other programs know nothing of our marks. To them the vertical is a PLY's -y.
    path.write_text(path.read_text().replace('"kernelyard"', '"another"'))
    assert_near(load(path).means["xz".index(vertical)], torch.tensor([0.0, -1, 0]))


@pytest.mark.parametrize(
    ("kind", "full"),
    [
        ("uchar", 255),
        ("ushort", 65535),
        ("float", 1.0),
        ("ushort", 255),
        ("ushort", 1023),
        ("int", 4095),
        ("float", 255.0),
        ("float", 65535.0),
    ],
)
def test_plain_colours_are_read_as_a_captures_points_are(tmp_path, kind, full):
    colours = {"red": (kind, full, 0), "green": (kind, 0, 0), "blue": (kind, 0, full)}
    path = text_ply(tmp_path / "a.ply", f_dc_0=None, f_dc_1=None, f_dc_2=None, **colours)
    expected = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    assert_near(0.5 + 0.28209479 * load(path).sh[:, 0], expected)
    assert_near(read_points(path)[1], expected)


def test_georeferenced_doubles_get_an_origin(tmp_path):
    path = text_ply(tmp_path / "a.ply", x=("double", 5_412_000.1, 5_412_000.2))
    with pytest.warns(UserWarning, match="float32 cannot hold its positions"):
        found = load(path)
    assert found.origin == (5_412_000, 1, 1)
    assert_near(found.means, torch.tensor([[0.1, 0, 0], [0.2, 0, 0]]))


def with_records(path, *records):
    """Adds records (type, value) to a file of version 4."""
    content = bytearray(path.read_bytes())
    content[14] |= 2
    struct.pack_into("<I", content, 16, 32 + 12 * len(records))
    content[32:32] = b"".join(struct.pack("<III", kind, 4, value) for kind, value in records)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("number", "axes", "signs"),
    [
        (4, "rub", [1, 1, 1]),
        (6, "rdf", [1, -1, -1]),
        (7, "luf", [-1, 1, -1]),
        (8, "ruf", [1, 1, -1]),
    ],
)
def test_spz_axes_come_from_the_record_or_the_caller(tmp_path, number, axes, signs):
    save(path := tmp_path / "a.spz", scene(degree=4), spz_version=4)
    usual, told = load(path), load(path, spz_axes=axes)
    assert command("convert", path, tmp_path / "a.ply", "--spz-axes", axes) == 0
    with_records(path, (0xADBE0003, number))
    for other in (load(path), load(tmp_path / "a.ply")):
        assert torch.equal(other.sh, told.sh)
    # A camera that is turned or mirrored with the scene sees the same picture.
    camera = Cameras.look_at([1, 2, -5], [0, 0, 0], 40, 32, 32)
    moved = camera._replace(viewmats=camera.viewmats * torch.tensor([*signs, 1]))
    assert_near(render(told, moved).colors, render(usual, camera).colors, 1e-4)


def test_spz_records_that_are_not_obeyed_are_named(tmp_path):
    save(path := tmp_path / "a.spz", scene(), spz_version=4)
    with_records(path, (0xADBE0002, 0), (0xADBE0003, 6))
    with pytest.warns(UserWarning, match="not read: 0xadbe0002|axes are rdf, so luf") as notes:
        load(path, spz_axes="luf")
    assert len(notes) == 2


def test_other_tools_spz_axes():
    name = "data/splat_raster/scenes/banana_trained"
    plain = load(shared_file(f"{name}.ply"))
    for kind, axes in [("tagged", None), ("unturned", "rdf")]:
        assert_near(load(shared_file(f"{name}.{kind}.spz"), spz_axes=axes).means, plain.means, 1e-3)


@pytest.mark.parametrize("name", ["a.spz", "a.compressed.ply"])
def test_a_far_gaussian_is_not_silent(tmp_path, name):
    far = scene()
    far.means[0] = 1e6
    with pytest.warns(UserWarning, match=r"rounds the positions of \d+ of 300 .* reaches 1e\+06"):
        save(tmp_path / name, far)


def test_spz_in_small_units(tmp_path):
    save(tmp_path / "a.spz", small := scene(unit=3e-3))
    assert (load(tmp_path / "a.spz").means - small.means).abs().max() < 1e-6
    with pytest.warns(UserWarning, match="300 of 300 Gaussians change their size"):
        save(tmp_path / "a.spz", scene(unit=1e-4))
