"""Captures with any origin, and in any unit."""

import numpy as np
import pytest
import torch

from kernelyard.splat_raster import load_capture
from kernelyard_testing.captures import pattern, transforms_project

pytestmark = pytest.mark.filterwarnings("error")

UTM = np.array([500_000.3, 4_500_000.7, 100])
EYES = np.array([[0, 0, 3], [1.1, 0, 3], [2.2, 0.4, 3], [0, 1.3, 3], [-1, -1, 3]])
POINT = np.array([0.123, 0.456, -0.789])


def project(root, *, shift=(0, 0, 0), unit=1, eyes=EYES):
    turn = np.array([[0.8253356, -0.5646425, 0], [0.5646425, 0.8253356, 0], [0, 0, 1]])
    poses = {f"{n}.png": np.c_[turn, eye * unit + shift].tolist() for n, eye in enumerate(eyes)}
    header = ["ply", "format ascii 1.0", "element vertex 1"]
    header += [f"property double {axis}" for axis in "xyz"]
    row = " ".join(map(str, POINT * unit + shift))
    (root / "p.ply").write_text("\n".join([*header, "end_header", row]))
    pictures = dict.fromkeys(poses, pattern(16, 12))
    return transforms_project(
        root, pictures, lambda name: {"transform_matrix": poses[name]}, ply_file_path="p.ply"
    )


def in_the_world(capture):
    """The cameras' places and then the point, in float64."""
    eyes = [view.camera.viewmats.double().inverse()[:3, 3] for view in capture.train]
    (origin,) = {view.origin for view in capture.train}
    return torch.stack([*eyes, capture.points[0].double()]).numpy() + origin


@pytest.mark.parametrize("stray", [[], [[0, 0, 1e5]]])
def test_a_georeferenced_capture_loses_nothing(tmp_path, stray):
    eyes = np.array([*EYES, *stray])
    capture = load_capture(project(tmp_path, shift=UTM, eyes=eyes), holdout=0)
    assert capture.train[0].origin == (500_000, 4_500_001, 103)
    assert capture.points.dtype == torch.float32
    assert np.abs(in_the_world(capture) - UTM - [*eyes, POINT]).max() < 1e-5


@pytest.mark.parametrize(
    "place", [{}, {"shift": (900, 0, 0)}, {"unit": 1e6}, {"eyes": EYES[[0, 0]]}]
)
def test_a_capture_that_float32_holds_keeps_its_frame(tmp_path, place):
    view = load_capture(project(tmp_path, **place)).train[0]
    assert (view.origin, view.camera.near) == ((0, 0, 0), 0.01)


def test_the_origin_can_be_chosen(tmp_path):
    project(tmp_path, shift=UTM)
    capture = load_capture(tmp_path, holdout=0, origin=UTM.tolist())
    assert torch.equal(capture.points[0], torch.tensor(POINT).float())
    assert np.abs(in_the_world(capture) - UTM - [*EYES, POINT]).max() < 1e-5
    with pytest.warns(UserWarning, match="too far from the origin"):
        assert load_capture(tmp_path, origin=(0, 0, 0)).points[0, 1] == 4_500_001
    with pytest.raises(ValueError, match="origin: expected three"):
        load_capture(tmp_path, origin=(1, 2))


def test_the_near_plane_follows_a_very_small_unit(tmp_path):
    camera = load_capture(project(tmp_path, unit=1e-3)).train[0].camera
    assert camera.near == pytest.approx(1e-5, rel=0.1)
