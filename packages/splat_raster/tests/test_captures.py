import json
import math
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Trainer, evaluate, load, load_capture
from kernelyard.splat_raster._captures import photographs
from kernelyard_testing import assert_near, shared_file
from kernelyard_testing.processes import run

pycolmap = pytest.importorskip("pycolmap")


def shared_folder(name):
    return shared_file(f"data/splat_raster/{name}/sparse/0/cameras.bin").parents[2]


def assert_same_views(actual, expected):
    for views, wanted in zip(actual[:2], expected[:2], strict=True):
        assert len(views) == len(wanted)
        for view, other in zip(views, wanted, strict=True):
            assert torch.equal(view.image, other.image)
            assert_near(view.camera.viewmats, other.camera.viewmats)
            assert_near(view.camera.Ks, other.camera.Ks)


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def as_binary(root):
    pycolmap.Reconstruction(root / "sparse/0").write_binary(root / "sparse/0")
    for file in root.glob("sparse/0/*.txt"):
        file.unlink()


def from_windows(root):
    (root / "images").rename(root / "left")
    (root / "images").mkdir()
    (root / "left").rename(root / "images/left")
    for number in range(9):
        edit(root / "sparse/0/images.txt", b" %02d.png" % number, b" left\\%02d.PNG" % number)
    for file in root.glob("sparse/0/*"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().rstrip().replace(b"\n", b"\r\n"))


def with_carriage_returns(root):
    edit(root / "sparse/0/points3D.txt", b"\n", b"\r")


def with_broken_errors_and_tracks(root):
    edit(root / "sparse/0/points3D.txt", b" 0.5\n", b" -nan(ind) 3 17 99 0\n")


def with_points_in_a_ply(root):
    rows = [
        line.split()[1:7] for line in (root / "sparse/0/points3D.txt").read_text().splitlines()
    ][1:]
    names = ["x", "y", "z", "red", "green", "blue"]
    header = ["ply", "format ascii 1.0", f"element vertex {len(rows)}"]
    lines = [*header, *(f"property float {name}" for name in names), "end_header"]
    (root / "sparse/0/points3D.ply").write_text("\n".join([*lines, *map(" ".join, rows)]))
    (root / "sparse/0/points3D.txt").write_text("")


def rewrite_lines(file, change):
    file.write_text("".join(change(line) for line in file.read_text().splitlines() if line))


def without_second_lines(root):
    rewrite_lines(root / "sparse/0/images.txt", lambda line: f"{line}\n")


def edited_by_hand(root):
    model = root / "sparse/0"
    keypoints = iter(["", "1 2 -1", "", "1 2 3 4 5 6 7 8 9 1 2 3", "1.5 2 3 4 5 6 7 8 9 1.5"] * 2)
    rewrite_lines(model / "images.txt", lambda line: f" {line} \n\n# so\n{next(keypoints)}\n")
    rewrite_lines(model / "points3D.txt", lambda line: "\t".join(line.split()[:7]) + "\n")
    edit(model / "cameras.txt", b"PINHOLE 64 48 60 60 34 23", b"pinhole  64.0 48 60 60 34 23 # ok")


def from_powershell(root):
    for file in root.glob("sparse/0/*"):
        file.write_text(file.read_text(), "utf-16")


def with_deep_points_in_the_project(root):
    rows = np.loadtxt(root / "sparse/0/points3D.txt")[:, 1:7] * [1, 1, 1, 257, 257, 257]
    names = [*(f"double {axis}" for axis in "xyz"), *(f"ushort {channel}" for channel in "rgb")]
    header = ["ply", "format ascii 1.0", "element vertex 200", *(f"property {n}" for n in names)]
    header = "\n".join([*header, "end_header"])
    np.savetxt(root / "Points3d.ply", rows, "%.10g", header=header, comments="")
    (root / "sparse/0/points3D.txt").unlink()


def with_spaces(root):
    for file in sorted((root / "images").iterdir()):
        file.rename(file.with_name(f"café 1 ({file.stem}).png"))
        edit(root / "sparse/0/images.txt", file.name.encode(), f"café 1 ({file.stem}).png".encode())


def beside_a_scrap(root):
    (root / "sparse/0").rename(root / "sparse/1")
    (root / "sparse/0").mkdir()
    for name in ("cameras.txt", "images.txt"):
        (root / "sparse/0" / name).touch()


def under_colmap(root):
    (root / "colmap").mkdir()
    (root / "sparse").rename(root / "colmap/sparse")


def tagged_upright(root):
    for file in (root / "images").iterdir():
        (tags := Image.Exif())[0x112] = 6
        Image.open(file).transpose(Image.Transpose.ROTATE_90).save(file, exif=tags)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        str,
        as_binary,
        from_windows,
        with_carriage_returns,
        with_broken_errors_and_tracks,
        with_points_in_a_ply,
        without_second_lines,
        edited_by_hand,
        from_powershell,
        with_deep_points_in_the_project,
        with_spaces,
        beside_a_scrap,
        under_colmap,
        tagged_upright,
    ],
)
def test_colmap_as_people_have_it(colmap_project, still_life, change):
    change(colmap_project)
    capture = load_capture(colmap_project)
    assert_same_views(capture, still_life)
    assert_near(capture.points, still_life.points)
    assert_near(capture.colors, still_life.colors, 5e-3)


@pytest.mark.parametrize(("kind", "count"), [("images", 9), ("points3D", 200)])
def test_a_text_model_that_lists_less_than_it_states(colmap_project, kind, count):
    edit(colmap_project / f"sparse/0/{kind}.txt", b"a comment", b"Number of them: %d" % (count + 1))
    with pytest.warns(UserWarning, match=f"{kind}.txt lists {count} of the {count + 1} that"):
        load_capture(colmap_project)


def test_a_model_without_points_says_so(colmap_project):
    (colmap_project / "sparse/0/points3D.txt").unlink()
    with pytest.warns(UserWarning, match="has no points"):
        assert load_capture(colmap_project).points is None


@pytest.mark.unsanitized
def test_the_program_keeps_its_handler_of_sigterm(colmap_project):
    program = f"""
import signal
from kernelyard.splat_raster import load_capture
signal.signal(signal.SIGTERM, lambda *_: print("heard"))
load_capture({str(colmap_project)!r})
signal.raise_signal(signal.SIGTERM)
"""
    assert "heard" in run(sys.executable, "-c", program)


def test_the_models_own_folder_will_do(colmap_project, still_life):
    for inner in ("sparse", "sparse/0"):
        assert_same_views(load_capture(colmap_project / inner), still_life)


def test_missing_and_unregistered_pictures_are_named(colmap_project):
    (colmap_project / "images/03.png").rename(colmap_project / "images/stray.png")
    with pytest.warns(UserWarning, match="missing: 03.png|no pose: stray.png") as notes:
        capture = load_capture(colmap_project, holdout=0)
    assert (len(notes), len(capture.train), len(capture.test)) == (2, 8, 0)


@pytest.mark.parametrize("keep_large", [True, False])
def test_scaled_down_folders(colmap_project, keep_large):
    (colmap_project / "images_2").mkdir()
    for file in (colmap_project / "images").iterdir():
        Image.new("L", (32, 24), 77).save(colmap_project / "images_2" / f"{file.stem}.JPG")
    if keep_large:
        assert load_capture(colmap_project).train[0].camera.width == 64
    else:
        shutil.rmtree(colmap_project / "images")
    _, image, camera = load_capture(colmap_project, downscale=2 if keep_large else None).train[0]
    assert torch.equal(image, torch.full((24, 32, 3), 77).byte())
    assert camera.Ks.tolist() == [[30, 0, 17], [0, 30, 11.5], [0, 0, 1]]


def write_transforms(root, capture, frame=lambda name: {}, name="transforms.json", **shared):
    flip = torch.diag(torch.tensor([1.0, -1, -1, 1]))
    frames = [
        {"file_path": f"images/{view.name}", **frame(view.name)}
        | {"transform_matrix": (view.camera.viewmats.inverse() @ flip).tolist()}
        for view in capture
    ]
    (root / name).write_text(json.dumps({**shared, "frames": frames}))
    return root / name


INTRINSICS = {"fl_x": 60, "fl_y": 60, "cx": 34, "cy": 23, "w": 64.0, "h": 48.0}


@pytest.mark.parametrize(
    ("shared", "frame"),
    [
        (INTRINSICS, lambda name: {}),
        ({"fl_x": 1, "camera_model": "OPENCV", "k1": 0}, lambda name: INTRINSICS),
        (INTRINSICS | {"camera_model": "opencv"}, lambda name: {}),
        (INTRINSICS, lambda name: {"file_path": f".\\images\\{name}"}),
        (INTRINSICS, lambda name: {"file_path": f"C:\\Users\\me\\images\\{name}"}),
        ({"camera_angle_x": 2 * math.atan(32 / 60), "cx": 34, "cy": 23}, lambda name: {}),
    ],
)
def test_transforms_as_people_have_them(colmap_project, still_life, shared, frame):
    shutil.rmtree(colmap_project / "sparse")
    write_transforms(colmap_project, [*still_life.train, *still_life.test], frame, **shared)
    assert_same_views(load_capture(colmap_project), still_life)


def test_a_matrix_may_be_written_as_text(colmap_project, still_life):
    file = write_transforms(colmap_project, [*still_life.train, *still_life.test], **INTRINSICS)
    file.write_text(json.dumps(json.loads(file.read_text(), parse_float=str)))
    assert_same_views(load_capture(file), still_life)


def test_a_bug_in_a_reader_is_not_blamed_on_the_file(colmap_project, monkeypatch):
    monkeypatch.setattr(
        "kernelyard.splat_raster._captures.colmap_text._images", lambda *_: int("x")
    )
    with pytest.raises(ValueError, match=r"^invalid literal"):
        load_capture(colmap_project)


def test_nerfstudios_points(colmap_project, still_life):
    under_colmap(colmap_project)
    swap = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 2]]
    write_transforms(colmap_project, still_life.train, applied_transform=swap, **INTRINSICS)
    x, y, z = still_life.points.T
    assert_near(load_capture(colmap_project).points, torch.stack([y, x, 2 - z], 1))

    pycolmap.Reconstruction(colmap_project / "colmap/sparse/0").export_PLY(colmap_project / "p.ply")
    write_transforms(colmap_project, still_life.train, ply_file_path="p.ply", **INTRINSICS)
    capture = load_capture(colmap_project)
    assert_near(capture.points.sort(0).values, still_life.points.sort(0).values)
    assert_near(capture.colors.sort(0).values, still_life.colors.sort(0).values, 5e-3)


def test_a_blender_set(tmp_path, still_life):
    for part, views in [("train", still_life.train), ("test", still_life.test)]:
        (tmp_path / part).mkdir()
        for view in views:
            Image.new("RGBA", (64, 48), (255, 0, 0, 51)).save(tmp_path / part / f"r.{view.name}")
        write_transforms(
            tmp_path, views, lambda name, part=part: {"file_path": f"./{part}/r.{name[:2]}"},
            f"transforms_{part}.json", camera_angle_x=math.pi / 2,
        )  # fmt: skip
    capture = load_capture(tmp_path, background=(1, 1, 1))
    assert [view.name for view in capture.test] == ["test/r.00", "test/r.08"]
    assert capture.train[0].image[5, 5].tolist() == [255, 204, 204]
    assert_near(capture.train[0].camera.Ks[:2], torch.tensor([[32, 0, 32], [0, 32, 24]]))
    assert capture.points is None
    assert len(Trainer(capture).gaussians.means) > 1000


def radial(x, y, k1, k2, p1, p2, k3=0, k4=0):
    r2 = x * x + y * y
    gain = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3 + k4 * r2**4
    return (
        x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
    )


def fisheye(x, y, k1, k2, p1, p2):
    angle = torch.hypot(x, y).atan()
    gain = angle * (1 + k1 * angle**2 + k2 * angle**4) / torch.hypot(x, y)
    return x * gain, y * gain


@pytest.mark.parametrize(
    ("model", "lens", "terms"),
    [
        ("OPENCV", radial, {"k1": 0.3}),
        ("OPENCV", radial, {"k1": -0.2}),
        ("OPENCV", radial, {"k1": -0.2, "k3": -1, "k4": 4}),
        ("OPENCV_FISHEYE", fisheye, {"k1": 0.1}),
    ],
)
def test_distortion_is_removed(tmp_path, still_life, model, lens, terms):
    """The picture's red and green are its own coordinates."""
    x, y = np.meshgrid(np.arange(64), np.arange(48))
    (tmp_path / "images").mkdir()
    Image.fromarray(np.dstack([4 * x + 2, 4 * y + 2, 0 * x]).astype("u1")).save(
        tmp_path / "images/01.png"
    )
    terms = terms | {"k2": 0.05, "p1": 0.02, "p2": -0.03}
    write_transforms(tmp_path, still_life.train[:1], camera_model=model, **terms, **INTRINSICS)
    ((_, image, camera),) = load_capture(tmp_path, fisheye="crop").train
    x, y = torch.meshgrid(torch.arange(camera.width), torch.arange(camera.height), indexing="xy")
    x, y = lens((x + 0.5 - camera.Ks[0, 2]) / 60, (y + 0.5 - camera.Ks[1, 2]) / 60, **terms)
    assert (image[..., :2] / 4 - torch.stack([60 * x + 34, 60 * y + 23], 2)).abs().max() < 0.5
    assert camera.width * camera.height > 0.7 * 64 * 48


@pytest.mark.parametrize("kind", ["cameras", "images", "points3D"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_cut_off_binary_model(colmap_project, kind, share):
    as_binary(colmap_project)
    data = (file := colmap_project / f"sparse/0/{kind}.bin").read_bytes()
    file.write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match=rf"sparse/0: {kind}\.bin is cut off"):
        load_capture(colmap_project)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("sparse/0/cameras.txt", b"PINHOLE", b"PIN", "0: cameras.txt, line 2: 'PIN' is not one of"),
        ("sparse/0/cameras.txt", b"\n6 ", b"\n7 ", "images.txt, line 2: its camera, 6, is not"),
        ("sparse/0/cameras.txt", b"\n8 PINHOLE 64", b"\n6 PINHOLE 32", "another camera 6"),
        ("sparse/0/cameras.txt", b" 23", b"", "PINHOLE takes fx, fy, cx, cy; got 3"),
        ("sparse/0/images.txt", b" 04.png", b"", "images.txt, line 8: expected an id, a quat"),
        ("sparse/0/points3D.txt", b".", b",", "points3D.txt, line 2: expected an id, a place"),
        ("sparse/0/cameras.txt", b"64 48", b"64 64", "png: it is 64x48, but its camera is 64x64"),
        ("sparse/0/cameras.txt", b"60 60", b"0 60", "png: its camera's parameters"),
        ("sparse/0/images.txt", b"04.png", b"\xe9.png", "the name of its image 6 is not UTF-8"),
        ("images/04.png", b"PNG", b"GIF", "04.png: it is not a picture"),
        ("transforms.json", b"}]}", b"", "transforms.json: it is not valid JSON"),
        ("transforms.json", b'"frames"', b'"views"', "a list of 'frames'"),
        ("transforms.json", b'"fl_x": 60', b'"fl_x": NaN', "frame 0: fl_x: expected a finite"),
        ("transforms.json", b'"fl_', b'"f_', "frame 0: it gives neither fl_x"),
        ("transforms.json", b"[[", b"[[1, ", "frame 0: transform_matrix: expected a 4x4"),
        ("transforms.json", b"images/", b"other/", "none of its 7 posed pictures is there"),
    ],
)
def test_broken_captures(colmap_project, still_life, file, old, new, message):
    transforms = write_transforms(colmap_project, still_life.train, **INTRINSICS)
    edit(colmap_project / file, old, new)
    with pytest.raises(ValueError, match=message):
        load_capture(transforms if file == transforms.name else colmap_project)


def test_a_folder_that_is_no_capture(tmp_path):
    with pytest.raises(ValueError, match="holds no COLMAP model"):
        load_capture(tmp_path)


@pytest.mark.parametrize(
    "name", ["transforms_broken.json", "cameras.xml", "poses_bounds.npy", "images.bin"]
)
def test_poses_that_are_not_read_are_mentioned(tmp_path, name):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg")
    (tmp_path / name).touch()
    with pytest.warns(UserWarning, match=name), pytest.raises(ValueError, match="takes three"):
        load_capture(tmp_path)


def test_a_transforms_file_under_another_name(colmap_project, still_life, tmp_path):
    (colmap_project / "sparse").rename(tmp_path / "kept")
    views = [*still_life.train, *still_life.test]
    write_transforms(colmap_project, views, name="transforms_undistorted.json", **INTRINSICS)
    assert_same_views(load_capture(colmap_project, workspace=tmp_path / "kept"), still_life)

    # Release 78d7626 passed over that file, so its scenes need the poses that it found.
    name = photographs._model_name(sorted((colmap_project / "images").iterdir()))
    (tmp_path / "kept/0").rename(tmp_path / "kept" / name)
    with pytest.warns(UserWarning, match="were found earlier, and are used"):
        assert len(load_capture(colmap_project, workspace=tmp_path / "kept").points) == 200


def numbers_of(capture):
    return ["".join(view.name[1] for view in views) for views in capture[:2]]


@pytest.mark.parametrize(
    ("lists", "split", "note"),
    [
        ({"train": "012345", "val": "678", "test": "678"}, ["012345", "678"], None),
        ({"train": "0123", "val": "45", "test": "37"}, ["0123", "7"], "nor to test: 04.png"),
        ({"train": "0123456"}, ["0123456", "78"], None),
        ({"val": "39"}, ["01245678", "3"], "have no pose: ./images/09.png"),
    ],
)
def test_listed_splits(colmap_project, still_life, recwarn, lists, split, note):
    lists = {f"{part}_filenames": [f"./images/0{n}.png" for n in x] for part, x in lists.items()}
    views = [*still_life.train, *still_life.test]
    file = write_transforms(colmap_project, views, **lists, **INTRINSICS)
    assert numbers_of(load_capture(file)) == split
    assert [note in str(each.message) for each in recwarn] == [True] * bool(note)
    assert numbers_of(load_capture(file, split_lists="ignore")) == ["1234567", "08"]


def test_a_models_list_of_tests(colmap_project):
    (colmap_project / "sparse/0/test.txt").write_bytes(b"02.png\r\n05\r\n")
    assert numbers_of(load_capture(colmap_project)) == ["0134678", "25"]


@pytest.mark.parametrize(("tag", "size"), [(3, {"w": 64, "h": 48}), (6, {})])
def test_a_tag_that_the_size_cannot_decide_is_named(colmap_project, still_life, tag, size):
    (tags := Image.Exif())[0x112] = tag
    Image.open(file := colmap_project / "images/01.png").save(file, exif=tags)
    file = write_transforms(colmap_project, still_life.train, fl_x=60, **size)
    with pytest.warns(UserWarning, match="the orientation tag of 01.png is ignored"):
        assert torch.equal(load_capture(file).test[0].image, still_life.train[0].image)


def test_foxs_two_descriptions_agree():
    fox = shared_folder("fox")
    by_colmap, by_json = (load_capture(x, downscale=8) for x in (fox, fox / "transforms.json"))
    assert_same_views(by_colmap, by_json)
    assert (len(by_colmap.train), len(by_colmap.test), len(by_colmap.points)) == (43, 7, 9866)


@pytest.mark.filterwarnings("ignore:.*no pose. DSC_0434")
def test_gsplats_scene_fits_our_reading_of_its_capture():
    scene = load(shared_file("data/splat_raster/scenes/banana_trained.ply"))
    psnr, _ = evaluate(scene, load_capture(shared_folder("banana")).test)
    assert psnr == pytest.approx(25.4, abs=0.5)


@pytest.mark.unsanitized
def test_photographs_of_nothing(tmp_path):
    for name in ("0.jpg", "1.jpg", "2.png"):
        Image.new("RGB", (64, 48)).save(tmp_path / name)
    with (
        pytest.warns(UserWarning, match="finding"),
        pytest.raises(ValueError, match="no poses were found"),
    ):
        load_capture(tmp_path)


@pytest.mark.unsanitized
def test_bare_photographs(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    files = sorted((shared_folder("banana") / "images").iterdir())
    for file in files[:6]:  # COLMAP does not always pose five
        shutil.copy(file, folder)
    with pytest.warns(UserWarning, match="finding the poses of 6 photographs"):
        capture = load_capture(folder, holdout=0, workspace=tmp_path / "poses")
    assert len(capture.train) >= 5
    assert len(capture.points) > 200
    assert_same_views(load_capture(folder, holdout=0, workspace=tmp_path / "poses"), capture)
    assert len(list(folder.iterdir())) == 6
