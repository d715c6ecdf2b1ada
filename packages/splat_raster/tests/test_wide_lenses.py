"""Fisheyes and panoramas. Their pictures' colours are the directions that they were seen in."""

import math

import numpy as np
import pytest
import torch

from kernelyard.splat_raster import Gaussians, load_capture, render
from kernelyard_testing.captures import save_picture, transforms_project

pytestmark = pytest.mark.filterwarnings("error")

SIDE = 120


def as_colours(directions):
    return (140 + 100 * directions).round().astype(np.uint8)


def offsets(width, height, cx, cy, focal):
    return (np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5 - (cx, cy)) / focal


def around_axis(points, angles):
    across = points / np.linalg.norm(points, axis=2, keepdims=True)
    return np.dstack([across * np.sin(angles)[..., None], np.cos(angles)])


def offsets_of(camera):
    (focal, _, cx), (_, _, cy), _ = camera.Ks.tolist()
    return offsets(camera.width, camera.height, cx, cy, focal)


def fisheye_view(root, *, k1, circle=180, light=lambda points: True):
    """Through a lens that casts a circle of so many degrees to each side of its axis."""
    pytest.importorskip("pycolmap")
    points = offsets(SIDE, SIDE, 61, 59, 32)
    tried = np.linspace(0, 1.1 if k1 < -0.2 else 2.5, 999)
    angles = np.interp(np.linalg.norm(points, axis=2), tried * (1 + k1 * tried**2), tried)
    is_lit = (angles < math.radians(circle)) & light(points)
    picture = as_colours(around_axis(points, angles)) * is_lit[..., None]
    lens = {"camera_model": "OPENCV_FISHEYE", "fl_x": 32, "cx": 61, "cy": 59, "k1": k1}
    (view,) = load_capture(transforms_project(root, {"a.png": picture}, **lens)).train
    return view, np.linalg.norm(offsets_of(view.camera), axis=2)


@pytest.mark.parametrize(
    ("k1", "circle", "least", "most"),
    [(0, 180, 87, 88), (-0.04, 95, 87, 88), (0.05, 70, 64, 69)],
)
def test_a_fisheye_keeps_its_angle(tmp_path, k1, circle, least, most):
    view, angles = fisheye_view(tmp_path, k1=k1, circle=circle)
    mask = view.mask.numpy()
    assert view.camera.model == "fisheye"
    assert mask[angles < math.radians(least)].all()
    assert math.radians(least) < angles[mask].max() <= math.radians(most)
    expected = as_colours(around_axis(offsets_of(view.camera), angles))
    errors = np.abs(view.image.numpy().astype(int) - expected)[mask]
    assert np.quantile(errors, 0.97) <= 1


def test_a_polynomial_that_turns_back_is_cut_there(tmp_path):
    view, angles = fisheye_view(tmp_path, k1=-1 / 3.63)  # it peaks at 1.1 radians
    assert angles[view.mask].max() == pytest.approx(1.1, abs=0.02)


def test_a_dark_scene_is_not_taken_for_a_lenss_circle(tmp_path):
    def light(points):
        return (np.linalg.norm(points, axis=2) < 0.7) | (points[..., 0] > 0.8)

    view, angles = fisheye_view(tmp_path, k1=0, light=light)
    assert view.mask[angles < math.radians(87)].all()


def test_the_renderer_draws_what_the_fisheye_saw_at_its_rim(tmp_path):
    view, _ = fisheye_view(tmp_path, k1=0.05)
    direction = torch.tensor([0.6, -0.795, 0.09])  # 85 degrees off axis
    mean = view.camera.viewmats.inverse() @ torch.cat([direction, torch.ones(1)])
    dot = Gaussians(mean[None, :3], torch.ones(1, 4), torch.full((1, 3), 0.02))
    drawn = render(dot._replace(colors=torch.ones(1, 1)), view.camera).colors
    brightest = drawn.flatten().argmax()
    assert view.mask.flatten()[brightest]
    assert (view.image.flatten(0, 1)[brightest] - (140 + 100 * direction)).abs().max() < 3


def panorama(width):
    longitudes, latitudes = np.moveaxis(
        offsets(width, width // 2, width / 2, width / 4, width / (2 * math.pi)), 2, 0
    )
    level = np.cos(latitudes)
    x, z = level * np.sin(longitudes), level * np.cos(longitudes)
    return as_colours(np.dstack([x, np.sin(latitudes), z]))


def assert_faces_see_their_directions(views, front):
    for view in views:
        rays = np.dstack([offsets_of(view.camera), np.ones(view.image.shape[:2])])
        rays = rays @ (view.camera.viewmats @ front.inverse())[:3, :3].numpy()
        expected = as_colours(rays / np.linalg.norm(rays, axis=2, keepdims=True))
        assert np.abs(view.image.numpy().astype(int) - expected).max() <= 2


def test_a_panorama_gives_six_faces_on_one_side_of_the_split(tmp_path):
    pictures = dict.fromkeys(["a.png", "b.png", "c.png"], panorama(100))
    transforms_project(tmp_path, pictures, camera_model="EQUIRECTANGULAR", fl_x=None)
    capture = load_capture(tmp_path, holdout=2)
    faces = ["front", "right", "back", "left", "up", "down"]
    assert [view.name for view in capture.train] == [f"b_{face}.png" for face in faces]
    assert len(capture.test) == 12
    front = torch.tensor([[1.0, 0, 0, -1], [0, -1, 0, 0], [0, 0, -1, 3], [0, 0, 0, 1]])
    assert_faces_see_their_directions(capture.train, front)
    poses = torch.stack([view.camera.viewmats.inverse() for view in capture.train])
    assert poses[:, :3, 3].tolist() == [[1, 0, 3]] * 6
    assert len(poses[:, :3, 2].unique(dim=0)) == 6
    assert capture.train[0].camera.Ks.tolist() == [[16, 0, 16], [0, 16, 16], [0, 0, 1]]


def test_a_panorama_in_a_colmap_model_with_its_tripod_masked(tmp_path):
    pytest.importorskip("pycolmap")
    save_picture(tmp_path / "images/a.png", panorama(100))
    save_picture(tmp_path / "masks/a.png", np.indices((50, 100))[0] < 33)
    (tmp_path / "cameras.txt").write_text("1 EQUIRECTANGULAR 100 50 100 50\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 a.png\n\n")
    (tmp_path / "points3D.txt").write_text("1 0 0 1 9 9 9 0\n")
    views = load_capture(tmp_path).train
    assert [view.name[2:-4] for view in views] == ["front", "right", "back", "left", "up"]
    assert_faces_see_their_directions(views, torch.eye(4))


def test_part_of_a_panorama_is_refused(tmp_path):
    transforms_project(tmp_path, {"a.png": panorama(100)[:40]}, camera_model="EQUIRECTANGULAR")
    with pytest.raises(ValueError, match=r"a\.png: a whole panorama is twice as wide.* 100x40"):
        load_capture(tmp_path)
