"""`render` along paths, at other sizes and in other layers; and `info`."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Cameras, Gaussians, save
from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster._viewing.orbit import along_cameras
from kernelyard_testing import assert_near

UTM = (431_000.25, 5_412_000.125, 0.0)


def command(line):
    return main(line.split())


def brightest(image):
    """The place (x, y) of the middle of what is drawn."""
    weights = np.asarray(image, float).reshape(*np.shape(image)[:2], -1)[..., 0]
    rows, columns = np.indices(weights.shape) + 0.5
    return pytest.approx([np.average(x, weights=weights) for x in (columns, rows)], abs=0.2)


def dot(origin=(0, 0, 0)):
    """To OpenGL's camera at the origin, a red dot 4 ahead, 1 to the right and 0.5 up."""
    means, scales = torch.tensor([[1, 0.5, -4]]), torch.full((1, 3), 0.15)
    scene = Gaussians(means, torch.ones(1, 4), scales, torch.tensor([0.8]), torch.eye(3)[:1])
    save("a.ply", scene.marked(origin=origin))


def pose(x=0.0, y=0.0, z=0.0):
    return [[1, 0, 0, x], [0, 1, 0, y], [0, 0, 1, z], [0, 0, 0, 1]]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes `path.json`, beside the dot."""
    monkeypatch.chdir(tmp_path)
    dot()

    def write(poses=(), **document):
        frames = [{"file_path": "a.png", "transform_matrix": matrix} for matrix in poses]
        lens = {"w": 64, "h": 48, "fl_x": 40, "frames": frames} if poses else {}
        (tmp_path / "path.json").write_text(json.dumps(lens | document))

    return write


@pytest.mark.parametrize("option", ["--path", "--capture"])
@pytest.mark.parametrize("origin", [(0, 0, 0), UTM])
def test_a_transforms_file_is_followed_without_pictures(write, option, origin):
    x, y, _ = origin
    dot(origin=origin)
    write([pose(x, y), pose(x + 1, y + 0.1)])
    assert command(f"render a.ply {option} path.json -o out") == 0
    assert brightest(Image.open("out/00000.png")) == [42, 19]
    assert brightest(Image.open("out/00001.png")) == [32, 20]


def test_nerfstudios_path(write):
    av = pytest.importorskip("av")
    fov = math.degrees(2 * math.atan(24 / 40))
    cameras = [{"camera_to_world": np.ravel(pose(x)).tolist(), "fov": fov} for x in (0.0, 1, 2)]
    write(camera_path=cameras, render_width=64.0, render_height=48, seconds=0.25)
    assert command("render a.ply --path path.json -o out.mp4") == 0
    with av.open("out.mp4") as video:
        assert video.streams.video[0].average_rate == 12
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert [brightest(frame * (frame > 60)).expected[0] for frame in frames] == pytest.approx(
        [42, 32, 22], abs=0.6
    )


@pytest.mark.parametrize(("size", "place"), [("128x96", [84, 38]), ("96x24", [53, 9.5])])
def test_cameras_keep_their_view_at_another_size(write, size, place):
    write([pose()])
    Image.new("RGB", (64, 48)).save("a.png")
    assert command(f"render a.ply --capture path.json -o out --size {size}") == 0
    image = Image.open("out/render_a.png")
    assert (f"{image.width}x{image.height}", brightest(image)) == (size, place)


def test_depth_and_alpha(write, capsys):
    write([pose(), pose(z=4)], fl_x=120, cx=2.5, cy=39.5)
    for options in ("-o a.npy --depth --alpha", "-o out --depth", "-o b.png --alpha"):
        assert command(f"render a.ply --path path.json {options}") == 0
    exact = np.load("a.npy")
    assert exact.shape == (2, 48, 64, 2)
    assert exact[0, 24, 32].tolist() == pytest.approx([4, 0.8], abs=1e-3)
    assert exact[0, 0, 0].tolist() == [0, 0]
    greys = [np.array(Image.open(f"out/0000{n}.png")) for n in (0, 1)]
    assert [np.unique(grey).tolist() for grey in greys] in ([[0, 255], [0, n]] for n in (127, 128))
    assert "depth of 4 * 255 / g" in capsys.readouterr().out
    assert Image.open("b.png").getpixel((32, 24)) == (255, 0, 0, 204)


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        ({"w": None}, "-o out", "path.json: frame 0: it has no w and h"),
        ({"w": 10**6}, "-o out", "frame 0: w, h: each must be from 1 to"),
        ({"fl_x": -1}, "-o out", "frame 0: its camera's parameters are not usable"),
        ({"frames": []}, "-o out", "frames: expected a list of 1 to"),
        ({"camera_path": [{}], "camera_type": "vr180"}, "-o out", "expected perspective or"),
        ({}, "-o out.mp4 --alpha", "out.mp4: it cannot hold --alpha"),
        ({}, "-o out --up z", "leave out --up"),
        ({}, "-o a.png", "a.png: it is an input too"),
    ],
)
def test_mistakes(write, document, options, message, capsys):
    write([pose()], **document)
    if not document:
        Image.new("RGB", (64, 48)).save("a.png")
    assert command(f"render a.ply --path path.json {options}") == 1
    assert message in capsys.readouterr().err


def ball(unit):
    torch.manual_seed(0)
    means, scales = unit * torch.randn(300, 3), torch.full((300, 3), math.log(0.2 * unit))
    return Gaussians(means, torch.randn(300, 4), scales, colors=torch.rand(300, 3), log_scales=True)


@pytest.mark.parametrize("unit", [1e-6, 1e11])
@pytest.mark.parametrize("options", ["--size 32x32", "--path path.json"])
def test_any_unit_gives_the_same_picture(write, unit, options):
    for name, each in [("usual", 1), ("other", unit)]:
        write([pose(z=6 * each)])
        save("a.ply", ball(each))
        assert command(f"render a.ply -o {name}.png {options}") == 0
    usual, other = (np.array(Image.open(f"{name}.png"), float) for name in ("usual", "other"))
    assert usual.mean() > 20
    assert abs(usual - other).mean() < 0.5


def test_a_files_vertical_axis_is_up(write, tmp_path):
    save("a.ply", ball(1))
    marked = (
        (tmp_path / "a.ply").read_bytes().replace(b"elem", b"comment Vertical Axis: z\nelem", 1)
    )
    (tmp_path / "b.ply").write_bytes(marked)
    assert command("render a.ply -o a.png --size 32x32 --up z") == 0
    assert command("render b.ply -o b.png --size 32x32") == 0
    assert np.array_equal(Image.open("a.png"), Image.open("b.png"))


@pytest.mark.parametrize(
    ("arc", "height", "roll"),
    [(6, 0, 0), (1.5, 2, 0), (6, 8, 0), (6, 0, 1), (1.5, 2, 1), (6, 8, 1), (3, 3, -1)],
)
def test_an_orbit_stands_upright_however_the_camera_was_held(arc, height, roll):
    """At a roll of 1 the picture is stored with its top at the left, as a phone's portrait is."""
    turn = torch.eye(4)
    if roll:
        turn[:2, :2] = roll * torch.tensor([[0.0, 1], [-1, 0]])
    cameras = []
    for angle in torch.linspace(0, arc, 20).tolist():
        eye = torch.tensor([4 * math.sin(angle), 4 * math.cos(angle), height])
        down = torch.tensor([0, 0, -1]) + 0.01 * torch.randn(3)
        camera = Cameras.look_at(eye + 0.2 * torch.randn(3), [0, 0, 0], 60, 64, 48, down=down)
        cameras.append(camera._replace(viewmats=turn @ camera.viewmats))
    orbit = along_cameras(ball(1), cameras)
    assert_near(torch.tensor(orbit.up), torch.tensor([0.0, 0, 1]), 0.05)
    assert orbit.aspect == pytest.approx(3 / 4 if roll else 4 / 3)


def test_info_of_a_scene(write, capsys):
    scene = ball(1).marked(antialiased=True, origin=UTM)
    scene.means[:3] = torch.tensor([[-50, -60, -70], [5.5, 6, 7], [torch.nan, 0, 0]])
    save("a.ply", scene)
    assert command("info a.ply --json") == 0
    facts = json.loads(capsys.readouterr().out)
    expected = {"format": "PLY", "gaussians": 300, "not_finite": 1, "antialiased": True}
    assert expected.items() <= facts.items()
    assert facts["box"] == [430_950.25, 5_411_940.125, -70, 431_005.75, 5_412_006.125, 7]
    assert facts["box_without_strays"][2] > -4
    assert facts["largest_scale"]["median"] == 0.2
    assert command("info a.ply") == 0
    assert "  431000.25 5412000.125 0\n" in capsys.readouterr().out


def test_info_of_a_video(write, capsys):
    pytest.importorskip("av")
    assert command("render a.ply -o a.mkv --size 32x16 --frames 3") == 0
    assert command("info a.mkv --json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts == {"kind": "video", "size": "32x16", "frames": 3, "frames_a_second": 30}


def test_info_of_a_capture(colmap_project, capsys):
    (colmap_project / "images/03.png").unlink()
    for path, posed in [(colmap_project, 8), (colmap_project / "images", 0)]:
        assert main(["info", str(path), "--json"]) == 0
        facts = json.loads(capsys.readouterr().out)
        assert (facts["pictures"], facts["posed"], facts["held_out"]) == (8, posed, 1)
        assert (facts["missing"], facts["points"]) == ((1, 200) if posed else (0, 0))
        lens = {"model": "PINHOLE", "size": "64x48", "pictures": 8}
        assert facts["lenses"] == ([lens] if posed else [])
