"""Captures whose files are there, under another spelling or from another folder's point of view."""

import json
import random
import sys
import unicodedata

import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Recipe, load_capture, train

POINTS = "ply\nformat ascii 1.0\nelement vertex 1\n{}end_header\n0 0 0\n".format(
    "".join(f"property float {axis}\n" for axis in "xyz")
)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "fox").mkdir()
    return tmp_path / "fox"


def write_capture(root, *, names, files, **more):
    """The picture `files[n]` has the level n, and the frame `names[n]` has its camera at x = n."""
    for level, name in enumerate(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (16, 12), level).save(root / name)
    frames = [
        {"file_path": name, "transform_matrix": [[1, 0, 0, n], [0, 1, 0, 0], [0, 0, 1, 3]]}
        for n, name in enumerate(names)
    ]
    document = {"fl_x": 20, "w": 16, "h": 12, "frames": frames, **more}
    (root / "transforms.json").write_text(json.dumps(document))


def pairs(root):
    """For each view, the number of its frame and that of its file."""
    views = load_capture(root, holdout=0).train
    return sorted((-int(view.camera.viewmats[0, 3]), int(view.image[0, 0, 0])) for view in views)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("named", "stored"),
    [
        ("./data/nerf/fox/images/{}.png", "images/{}.png"),
        ("../../fox/images/{}.png", "images_2/{}.png"),
        ("\\\\nas\\cap\\images\\{}.png", "images/{}.png"),
        ("D:\\cap\\frames\\{}.png", "{}.png"),
        ("/home/me/fox/images/{}/0.png", "images/{}/0.png"),
        ("fox/{}.png", "{}.png"),
        ("../frames/{}.png", "images/{}.png"),
        ("images/{}.png", "Images/{}.PNG"),
        ("IMAGES/Left/{}", "Images_4/left/{}.png"),
        ("images/caf\u00e9/\u00c9{}.png", "images/cafe\u0301/e\u0301{}.png"),
    ],
)
def test_pictures_are_found(root, named, stored):
    write_capture(root, names=map(named.format, "ab"), files=map(stored.format, "ab"))
    assert pairs(root) == [(0, 0), (1, 1)]


@pytest.mark.parametrize("seed", range(10))
def test_any_respelling_finds_the_same_pictures(root, seed):
    draw = random.Random(seed)

    def respelled(name):
        cased = "".join(draw.choice([letter.lower(), letter.upper()]) for letter in name)
        return unicodedata.normalize(draw.choice(["NFC", "NFD"]), cased)

    files = [f"images/{side}/vü {n}.png" for side in ("côté", "øst") for n in range(2)]
    prefix = draw.choice(["", "./", "C:/Users/Zoë/fox/", "/mnt/fox/", "data/fox/", "//nas/x/"])
    names = [(prefix + respelled(file)).replace("/", draw.choice("/\\")) for file in files]
    write_capture(root, names=names, files=files)
    assert pairs(root) == [(n, n) for n in range(4)]


def test_the_points_are_found_in_the_same_way(root):
    (root / "Points.ply").write_text(POINTS)
    write_capture(root, names=["a.png"], files=["a.png"], ply_file_path="C:\\fox\\points.ply")
    assert load_capture(root).points.tolist() == [[0, 0, 0]]


def test_colmaps_names_are_found_in_the_same_way(colmap_project):
    pytest.importorskip("pycolmap")
    model = colmap_project / "sparse/0/images.txt"
    lines = [line.split() for line in model.read_text().splitlines()]
    moved = [[*line[:9], f"/data/images/{line[9]}"] if len(line) == 10 else line for line in lines]
    model.write_text("\n".join(map(" ".join, moved)))
    (colmap_project / "images").rename(colmap_project / "IMAGES")
    assert len(load_capture(colmap_project, holdout=0).train) == 9


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["images/left/a.png", "images/right/a.png"], ["images/left/a.png", "images/right/b.png"]),
        (["images/a.png", "images/right/a.png"], ["images/a.png"]),
        (["images/a.png", "images/A.png"], ["images/a.png"]),
        (["images/a.png", "depth/b.png"], ["images/a.png", "images/b.png"]),
    ],
)
def test_a_missing_picture_is_not_replaced_by_a_namesake(root, names, files):
    write_capture(root, names=names, files=files)
    with pytest.warns(UserWarning, match="for being missing"):
        assert pairs(root) == [(0, 0)]


@pytest.mark.parametrize(
    ("names", "files", "message"),
    [
        (["/x/left/a.png", "/x/right/a.png"], ["a.png"], "could be its picture /x/left/a.png, or"),
        (["ab.png"], ["Ab.png", "aB.png"], "ab.png could be Ab.png or aB.png"),
    ],
)
def test_an_ambiguous_name_is_refused(root, names, files, message):
    write_capture(root, names=names, files=files)
    with pytest.raises(ValueError, match=message):
        load_capture(root)


def test_a_pinhole_capture_needs_no_pycolmap(root, colmap_project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)  # importing it now raises
    (root / "p.ply").write_text(POINTS)
    files = {"names": ["a.png"], "files": ["a.png"], "ply_file_path": "p.ply"}
    write_capture(root, **files, cx=7, fl_y=21)
    capture = load_capture(root)
    assert capture.train[0].camera.Ks.tolist() == [[20, 0, 7], [0, 21, 6], [0, 0, 1]]
    assert torch.isfinite(train(capture, Recipe(steps=1)).means).all()

    write_capture(root, **files, k1=0.1)
    with pytest.raises(ImportError, match="removing its lens distortion needs pycolmap"):
        load_capture(root)
    with pytest.raises(ImportError, match="reading a COLMAP model needs pycolmap"):
        load_capture(colmap_project)
